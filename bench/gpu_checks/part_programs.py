"""The unmodified programs of bench/dropin, bare and preloaded."""

from __future__ import annotations

import importlib.util
import shutil
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from part import Failure, Part
from tree import SOURCE

PROGRAMS = SOURCE / "bench/dropin"
PROGRAM_SECONDS = 60
EMPTY_CACHE_LIMIT_MS = 20
PIPELINE_GAIN = 1.4
PIPELINE_DEPTH = "64"  # the one that is judged
MOST_DRIVER_OPENS = 2  # A mapping is kept from its second open.
# A holder's helper context takes about a quarter of this for some seconds; a tensor takes 4 GiB.
HELPER_CONTEXT_MIB = 1024


def both(part: Part, command: Sequence[str | Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures of a bare run and of a preloaded one, which has the cache's counters too."""
    bare, _ = part.figures(command, False, {}, PROGRAM_SECONDS)
    cached, result = part.figures(command, True, {}, PROGRAM_SECONDS)
    if not bare["right"] or not cached["right"]:
        raise Failure(f"wrong values, {'preloaded' if bare['right'] else 'bare'}")
    return bare, cached | {name: result.counter(name) for name in ("hits", "driver_opens")}


def python(name: str) -> list[str | Path]:
    return [sys.executable, "-B", PROGRAMS / name]


def empty_cache(part: Part) -> None:
    """The slowest call is judged, since only the first may meet a holder that is not ready."""
    bare, cached = both(part, python("torch_empty_cache.py"))
    for case, before in bare["millis"].items():
        after = cached["millis"][case]
        added = max(after) - max(before)
        part.timing(
            f"empty_cache, {case}",
            f"{max(before):.1f} ms",
            f"{max(after):.1f} ms, median {statistics.median(after):.1f}",
            f"adds < {EMPTY_CACHE_LIMIT_MS} ms",
            added < EMPTY_CACHE_LIMIT_MS,
        )
    hits = cached["hits"]
    part.fact("empty_cache, mappings were kept", "", f"{hits} hits", "some", hits > 0)


def pipeline(part: Part) -> None:
    bare, cached = both(part, python("torch_pipeline.py"))
    for depth, times in bare["batch_us"].items():
        before, after = statistics.median(times), statistics.median(cached["batch_us"][depth])
        cells = f"pipeline of depth {depth}", f"{before:.0f} us"
        figure = f"{after:.0f} us, {before / after:.2f}x as fast"
        if depth == PIPELINE_DEPTH:
            part.timing(*cells, figure, f">= {PIPELINE_GAIN}x", before / after >= PIPELINE_GAIN)
        else:
            part.figure(*cells, figure)


def handover(part: Part) -> None:
    bare, cached = both(part, python("torch_handover.py"))
    for case, before in bare["handover_us"].items():
        after = cached["handover_us"][case]
        part.figure(case, f"{before:.0f} us", f"{after:.0f} us, {before / after:.2f}x as fast")
    for check, key, limit in (
        ("pinned after empty_cache of 4 GiB", "held_after_empty_cache_mib", HELPER_CONTEXT_MIB),
        ("pinned after producers are killed", "held_at_end_mib", 0),
    ):
        holds = cached[key] <= bare[key] + limit
        part.fact(check, f"{bare[key]} MiB", f"{cached[key]} MiB", f"adds <= {limit} MiB", holds)


def run_torch(part: Part, item: str) -> None:
    if part.options.on_double or not importlib.util.find_spec("torch"):
        part.skip(item, "needs PyTorch and a card")
    else:
        {"empty_cache": empty_cache, "pipeline": pipeline, "handover": handover}[item](part)


def repeated_opens(part: Part, name: str, command: Sequence[str | Path]) -> None:
    bare, cached = both(part, command)
    made = cached["driver_opens"]
    part.fact(
        f"{name}, {cached['opens']} opens and closes",
        f"{bare['pair_us']:.1f} us",
        f"{cached['pair_us']:.1f} us, {made} mappings",
        f"<= {MOST_DRIVER_OPENS} mappings",
        0 < made <= MOST_DRIVER_OPENS,
    )


def cudart(part: Part, linkage: str) -> None:
    program, source = part.scratch / linkage, PROGRAMS / "cudart_opens.cu"
    options = ["-O1", "-arch=native", "-cudart", linkage]
    built = part.run(["nvcc", *options, "-o", program, source], {}, PROGRAM_SECONDS)
    if built.status != 0:
        raise Failure(f"nvcc: {built.ending()}")
    repeated_opens(part, f"{linkage} cudart", [program])
    bare, cached = (figures["behaviour"] for figures in both(part, [program, "mistakes"]))
    changed = [key for key in bare if bare[key] != cached[key]]
    figure = f"differs: {', '.join(changed)}" if changed else "the same"
    part.fact(f"{linkage} cudart, errors and waits", "", figure, "as bare", not changed)


def run_opens(part: Part, item: str) -> None:
    present = importlib.util.find_spec("cupy") if item == "cupy" else shutil.which("nvcc")
    if part.options.on_double or not present:
        part.skip(item, f"needs {'CuPy' if item == 'cupy' else 'nvcc'} and a card")
    elif item == "cupy":
        repeated_opens(part, "CuPy", python("cupy_opens.py"))
    else:
        cudart(part, item)
