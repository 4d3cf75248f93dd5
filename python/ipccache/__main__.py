"""Runs the `ipccache` command that this package carries."""

import os
import signal
import sys
from pathlib import Path

from ipccache import _native


def main() -> None:
    # Python ignores these, and a program that `ipccache run` starts would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(Path(_native.__file__).parent / "bin/ipccache", ["ipccache", *sys.argv[1:]])


if __name__ == "__main__":
    main()
