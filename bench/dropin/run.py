"""Runs unmodified GPU programs with and without the preload library, and judges them.

    python3 bench/dropin/run.py build/default/lib/libipccache_preload.so [torch cupy cudart]

Needs an NVIDIA GPU that nothing else is using, and PyTorch, CuPy and nvcc. Exits 1 if a program
fails or a target is missed.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TORCH_SPEEDUP = 1.4
# A holder's helper context takes about a quarter of this for some seconds; a tensor takes 4 GiB.
HELPER_CONTEXT_MIB = 1024


class Bench:
    def __init__(self, preload: Path, scratch: Path, timeout: float) -> None:
        self.preload, self.scratch, self.timeout = preload, scratch, timeout
        self.failed = False

    def judge(self, met: bool, text: str) -> None:
        print(f"  {'ok    ' if met else 'MISSED'} {text}", flush=True)
        self.failed |= not met

    def run(self, command: list[str], preload: Path | None) -> dict[str, Any]:
        """The program's JSON, with its stderr added."""
        env = dict(os.environ)
        if preload:
            env |= {
                "LD_PRELOAD": str(preload),
                "IPCCACHE_DIR": str(self.scratch / "cache"),
                "IPCCACHE_STATS": "y",
            }
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=env, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        ) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=self.timeout)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            out, err = process.communicate()
        if process.returncode != 0:
            raise OSError(f"exit status {process.returncode}, preloading {preload}:\n{out}{err}")
        return {**json.loads(out), "stderr": err}

    def opens(self, command: list[str]) -> None:
        plain, cached = self.run(command, None), self.run(command, self.preload)
        self.judge(plain["right"] and cached["right"], "right values")
        made = [int(count) for count in re.findall(r"driver_opens=(\d+)", cached["stderr"])]
        self.judge(
            sum(made) == 1,
            f"{cached['opens']} opens made {sum(made)} mapping(s); open + close "
            f"{plain['pair_us']:.1f} us -> {cached['pair_us']:.1f} us",
        )


def cudart(bench: Bench) -> None:
    for linkage in ("static", "shared"):
        print(f" {linkage}")
        program = str(bench.scratch / linkage)
        source = str(HERE / "cudart_opens.cu")
        build = ["nvcc", "-O1", "-arch=native", "-cudart", linkage, "-o", program, source]
        subprocess.run(build, check=True, timeout=bench.timeout)
        bench.opens([program])
        plain = bench.run([program, "mistakes"], None)["behaviour"]
        cached = bench.run([program, "mistakes"], bench.preload)["behaviour"]
        other = "" if plain == cached else f", not {cached}"
        bench.judge(plain == cached, f"behaves as before: {plain}{other}")


def cupy(bench: Bench) -> None:
    bench.opens([sys.executable, str(HERE / "cupy_opens.py")])


def torch(bench: Bench) -> None:
    command = [sys.executable, str(HERE / "torch_handover.py")]
    plain, cached = bench.run(command, None), bench.run(command, bench.preload)
    no_close = bench.scratch / "no_close.so"
    build = ["cc", "-shared", "-fPIC", "-o", str(no_close), str(HERE / "no_close.c")]
    subprocess.run(build, check=True, timeout=bench.timeout)
    bound = bench.run([*command, "timed"], no_close)
    for case, before in plain["handover_us"].items():
        after, best = cached["handover_us"][case], bound["handover_us"][case]
        bench.judge(
            before / after >= TORCH_SPEEDUP,
            f"{case}: {before:.0f} us -> {after:.0f} us, {before / after:.2f}x "
            f"(target {TORCH_SPEEDUP}x; a close that does nothing gives {before / best:.2f}x)",
        )
    for phase in ("handover", "empty_cache", "kill"):
        bench.judge(cached[f"{phase}_right"], f"right values: {phase}")
    for key, limit in (("held_after_empty_cache_mib", HELPER_CONTEXT_MIB), ("held_at_end_mib", 0)):
        bench.judge(cached[key] <= plain[key] + limit, f"{key}: {plain[key]} -> {cached[key]}")
    for key in ("empty_cache_ms", "tensors_back_ms", "settled_s"):
        print(f"         {key}: {plain[key]} -> {cached[key]}")


PARTS: dict[str, Callable[[Bench], None]] = {"cudart": cudart, "cupy": cupy, "torch": torch}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("preload", type=Path, help="the path of libipccache_preload.so")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each program")
    args = parser.parse_args()
    if not args.preload.is_file():
        parser.error(f"{args.preload} is not a file")
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.preload.resolve(), Path(scratch), args.timeout)
        for part in args.parts or PARTS:
            print(part, flush=True)
            try:
                PARTS[part](bench)
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                bench.judge(False, str(error))
    return int(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
