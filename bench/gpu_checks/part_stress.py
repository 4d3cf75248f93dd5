"""Seeds of the stress test, several at a time, and the rate at which they fail."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import time
from dataclasses import dataclass

from part import Failure, Part
from process import Process

OPERATIONS = 60000
DOUBLE_OPERATIONS = 2000
SEED_SECONDS = 120
# A hang ends its run after 30 to 45 s, so one sample at this interval falls within it.
STACKS_SECONDS = 25


@dataclass
class Seed:
    number: int
    process: Process
    samples: int = 0
    stacks: str = ""


def start(part: Part, number: int) -> Seed:
    on_double = part.options.on_double
    env = {"STRESS_SEED": str(number)}
    env["STRESS_OPERATIONS"] = str(DOUBLE_OPERATIONS if on_double else OPERATIONS)
    options = ["--verbose", "--double"] if on_double else ["--verbose"]
    return Seed(number, part.start([part.tree.stress, *options, "cuda"], env, SEED_SECONDS))


def sample_stacks(seed: Seed) -> None:
    if not shutil.which("eu-stack") or seed.process.age() < (seed.samples + 1) * STACKS_SECONDS:
        return
    seed.samples += 1
    for pid in seed.process.members():
        with contextlib.suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                ["eu-stack", "-m", "-p", str(pid)], capture_output=True, text=True, timeout=5
            )
            seed.stacks += f"---- after {seed.process.age():.0f} s\n{done.stdout}{done.stderr}"


def finish(part: Part, seed: Seed) -> bool:
    result = part.finish(seed.process, f"seed {seed.number}")
    if result.status != 0:
        part.write(seed.stacks)
        part.table.say(f"    seed {seed.number}: {result.ending()}")
    return result.status == 0


def run(part: Part, _item: str) -> None:
    options = part.options
    waiting = list(range(options.first_seed, options.first_seed + options.seeds))
    running: list[Seed] = []
    outcomes: list[bool] = []
    try:
        while waiting or running:
            if waiting and len(running) < options.jobs:
                with contextlib.suppress(Failure):  # Out of time: it is counted as not run.
                    running.append(start(part, waiting.pop(0)))
                continue
            time.sleep(0.05)
            for seed in list(running):
                if seed.process.is_over():
                    running.remove(seed)
                    if seed.process.limit < SEED_SECONDS and not seed.process.has_exited():
                        part.finish(seed.process, f"seed {seed.number}, cut short by --limit")
                        continue
                    outcomes.append(finish(part, seed))
                else:
                    sample_stacks(seed)
    finally:
        for seed in running:
            part.finish(seed.process, f"seed {seed.number}, interrupted")
        operations = DOUBLE_OPERATIONS if options.on_double else OPERATIONS
        part.fact(
            f"{options.seeds} seeds of {operations:,} operations",
            "",
            f"{outcomes.count(False)} of {len(outcomes)} failed",
            "none",
            outcomes.count(True) == options.seeds,
        )
