"""Runs every check and benchmark that needs an NVIDIA card, and prints one table.

It needs the card to itself. The exit status is 1 after a failure or a missed target, and 77 if
there is no card.
"""

from __future__ import annotations

import argparse
import math
import signal
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pack
import part_mpi
import part_programs
import part_python
import part_stress
import part_suites
import part_targets
from part import Options, Part
from process import SKIPPED, Process
from table import Table
from tree import SOURCE, Tree, from_build


@dataclass
class Plan:
    run: Callable[[Part, str], None]
    seconds: float  # for the whole part
    items: Sequence[str]
    more: Sequence[str] = ()  # which run only by name


def plans(suites: Sequence[str], stress_rounds: int) -> dict[str, Plan]:
    soaks = [name for name in suites if name.startswith("soak")]
    return {
        "mpi": Plan(part_mpi.run, 180, ("hooks", "ucx", "smcuda")),
        "torch": Plan(part_programs.run_torch, 180, ("empty_cache", "pipeline", "handover")),
        "python": Plan(part_python.run, 480, ("speed", "kills", "tests")),
        "opens": Plan(part_programs.run_opens, 90, ("static", "cupy"), ("shared",)),
        "suites": Plan(part_suites.run, 420, [name for name in suites if name not in soaks], soaks),
        "targets": Plan(
            part_targets.run,
            230,
            (
                "hit",
                "orders",
                "regions",
                "miss",
                "release",
                "return",
                "cycles",
                "stalls",
                "vmm",
                "copy",
                "fences",
                "watch",
                "query",
            ),
            ("scale",),
        ),
        "baseline": Plan(part_targets.run_baseline, 90, ("host", "cuda")),
        "stress": Plan(part_stress.run, stress_rounds * part_stress.SEED_SECONDS, ("cuda",)),
    }


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parts = "".join(
        f"\n  {name:<9}{' '.join(plan.items)}"
        + (f"; only by name: {' '.join(plan.more)}" if plan.more else "")
        for name, plan in plans(["each CTest test that needs the card"], 1).items()
    )
    parser = argparse.ArgumentParser(
        prog="./dev gpu",
        usage="%(prog)s [TREE] [OPTION...] [PART[:ITEM,...]...]\n       %(prog)s pack FILE.tar.xz",
        description=__doc__,
        epilog=f"parts and their items:{parts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("tree", type=Path, metavar="TREE", help="a build folder or a pack, with a / in its path")
    add("parts", nargs="*", metavar="PART", help="what to run, in this order (default: all)")
    add("--logs", type=Path, default=SOURCE / "build/gpu-logs", help="default: build/gpu-logs")
    add("--seeds", type=positive, default=2, help="of the stress test (default: 2)")
    add("--first-seed", type=positive, default=1, help="default: 1")
    add("--jobs", type=positive, default=2, help="stress seeds at a time (default: 2)")
    add("--limit", type=positive, default=math.inf, metavar="SECONDS", help="for the whole run")
    add("--double", action="store_true", help="try the checks themselves, on the CUDA double")
    return parser


def choose(requests: Sequence[str], known: dict[str, Plan]) -> list[tuple[str, Sequence[str]]]:
    chosen = []
    for request in requests or known:
        name, _, listed = request.partition(":")
        if name not in known:
            raise ValueError(f"no part '{name}'; there are: {' '.join(known)}")
        items, offered = listed.split(","), [*known[name].items, *known[name].more]
        if listed and (unknown := [item for item in items if item not in offered]):
            raise ValueError(f"{name} has no '{unknown[0]}'; it has: {' '.join(offered)}")
        chosen.append((name, items if listed else known[name].items))
    return chosen


def find_device(tree: Tree, scratch: Path, on_double: bool) -> tuple[str, Path]:
    """Gives the device's name, and a new folder with only a link to its driver."""
    command = [sys.executable, "-B", str(Path(__file__).with_name("card.py"))]
    command += ["--double"] if on_double else []
    env = tree.environment(scratch, on_double, {})
    result = Process(command, env, scratch / "card", 60).wait()
    if result.status != 0:
        print(result.output.strip() or f"the CUDA driver does not start: {result.ending()}")
        sys.exit(SKIPPED if result.status == SKIPPED and not on_double else 1)
    name, driver = result.output.splitlines()[-2:]
    (scratch / "driver").mkdir()
    (scratch / "driver/libcuda.so.1").symlink_to(driver)
    return name, scratch / "driver"


def check(parser: argparse.ArgumentParser, args: argparse.Namespace, scratch: Path) -> int:
    started = time.monotonic()
    try:
        tree = pack.unpack(args.tree, scratch) if args.tree.is_file() else from_build(args.tree)
        known = plans(part_suites.names(tree, args.double), math.ceil(args.seeds / args.jobs))
        chosen = choose(args.parts, known)
        args.logs.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, tarfile.TarError) as error:
        parser.error(str(error))
    device, driver = find_device(tree, scratch, args.double)

    table = Table(args.logs / "table.txt")
    warning = ": ON A TEST DOUBLE, NOT A CARD. No time below means anything." if args.double else ""
    table.say(device + warning)
    table.header()
    options = Options(args.double, driver, args.seeds, args.first_seed, args.jobs)
    for name, _ in chosen:
        (args.logs / f"{name}.log").write_text("")
    times = []
    for name, items in chosen:
        began = time.monotonic()
        deadline = min(began + known[name].seconds, started + args.limit)
        part = Part(name, tree, table, options, args.logs / f"{name}.log", scratch, deadline)
        for item in items:
            with part.attempt(item):
                known[name].run(part, item)
        times.append(f"{name} {time.monotonic() - began:.0f} s")
    table.say(f"{table.summary()}{' on a test double' if args.double else ''}; {', '.join(times)}")
    print(f"The logs are in {args.logs}")
    return 0 if table.passed() else 1


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Short, as unpack() needs. Some tests run their programs as another user.
        with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as scratch:
            Path(scratch).chmod(0o755)
            return check(parser, args, Path(scratch))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
