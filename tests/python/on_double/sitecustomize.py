"""With this folder and its parent in PYTHONPATH, a program and its children use the CUDA double."""

import os
import sys
from pathlib import Path

if "resource_tracker" not in " ".join(getattr(sys, "orig_argv", ())):
    import rigs

    rigs.Double(Path(os.environ["ON_DOUBLE"])).start()
