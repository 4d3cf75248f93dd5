"""The Python package: its speed beside torch.multiprocessing, kills, and its tests."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from part import Failure, Part
from tree import SOURCE

NEEDED = ("torch", "cupy", "jax", "nanobind", "scikit_build_core", "pytest", "xdist", "xxhash")
# Each case of handover.py, its unit, and how many times as fast as PyTorch it is to be.
CASES = {
    "weights": ("ms", 3),
    "weights_expandable": ("ms", 3),
    "new_weights": ("ms", 1),
    "new_weights_expandable": ("ms", 1),
    "small_tensors": ("ms", 5),
    "batches": ("us", 5),
    "queue": ("us", 2),
}
NOTICE_LIMIT_MS = 1000
ALONE = "out_of_memory"  # the test that needs the whole card


def installed(part: Part) -> dict[str, str]:
    """Has pip build the checkout, once. Gives the environment in which to use it."""
    site = part.scratch / "site"
    if not site.exists():
        options = ["--quiet", "--no-index", "--no-build-isolation", "--target", str(site)]
        result = part.run([sys.executable, "-m", "pip", "install", *options, SOURCE], {}, 180)
        if result.status != 0:
            raise Failure(f"pip install: {result.ending()}")
    return {"PYTHONPATH": str(site), "PATH": f"{site}/bin:{os.environ['PATH']}"}


def measure(part: Part, program: str, *arguments: str) -> dict[str, Any]:
    command: list[str | Path] = [sys.executable, "-B", SOURCE / "bench/python" / program]
    return part.figures([*command, *arguments], False, installed(part), 150)[0]


def speed(part: Part) -> None:
    for case, figures in measure(part, "handover.py").items():
        unit, target = CASES[case]
        theirs, ours = figures["torch"]["time"], figures["ipccache"]["time"]
        figure = f"{ours:.1f} {unit}, {theirs / ours:.2f}x as fast"
        part.timing(case, f"{theirs:.1f} {unit}", figure, f">= {target}x", theirs / ours >= target)


def kills(part: Part) -> None:
    for victim in ("owner", "holder"):
        figures = measure(part, "kills.py", victim)[victim]
        check = f"{figures['rounds']} kills of the {victim}"
        noticed, left = figures["slowest_notice_ms"], figures["missing_at_end_mib"]
        figure = f"{noticed:.0f} ms; memory back in {figures['slowest_return_ms']:.0f}"
        part.timing(f"{check}, slowest", "", figure, "< 1 s", noticed < NOTICE_LIMIT_MS)
        part.fact(f"{check}, pinned", "", f"{left} MiB", "0", left <= 0)


def tests(part: Part) -> None:
    pytest: list[str | Path] = [sys.executable, "-B", "-m", "pytest", SOURCE / "tests/python"]
    for name, options in ("tests", ["-n", "8", "-k", f"not {ALONE}"]), (ALONE, ["-k", ALONE]):
        result = part.run([*pytest, "--quiet", "--gpu", *options], installed(part), 200)
        counts = ", ".join(re.findall(r"\d+ (?:passed|failed|errors?)", result.output))
        part.fact(name, "", counts or result.ending(), "all pass", result.status == 0)


def run(part: Part, item: str) -> None:
    missing = [name for name in NEEDED if not importlib.util.find_spec(name)]
    if part.options.on_double or missing:
        part.skip(item, f"needs {', '.join(missing or ['a card'])}")
    else:
        {"speed": speed, "kills": kills, "tests": tests}[item](part)
