"""The CTest tests that need an NVIDIA card."""

from __future__ import annotations

import re
from pathlib import Path

from part import Failure, Part
from process import SKIPPED
from tree import Tree

SUITE_SECONDS = 240
MOST_NAMED = 5  # of a suite's failed cases; the log has them all


def names(tree: Tree, on_double: bool) -> list[str]:
    return [suite.name for suite in tree.suites if suite.on_double == on_double]


def cases(output: str, outcome: str) -> list[str]:
    """Those that cmocka reported so. It repeats them in its summary."""
    found = re.findall(rf"^\[ +{outcome} +\] (\w+)$", output, re.MULTILINE)
    return list(dict.fromkeys(found))


def run(part: Part, item: str) -> None:
    suite = next(suite for suite in part.tree.suites if suite.name == item)
    if not suite.command:
        raise Failure("it is not built")
    # Such as the system's own mpirun, which a pack does not bring.
    if absent := [word for word in suite.command if word[:1] == "/" and not Path(word).exists()]:
        part.skip(item, f"no {Path(absent[0]).name} here")
        return
    # Some modules are linked to the double, and would load that if they came before the driver.
    env = {"LD_LIBRARY_PATH": str(part.options.driver)} | suite.env
    result = part.run(suite.command, env, SUITE_SECONDS)
    if result.status == SKIPPED:
        part.skip(item, result.output.strip().rpartition("\n")[2])
        return
    passed, failed = cases(result.output, "OK"), cases(result.output, "FAILED")
    notes = [f"{len(passed)} passed"] if passed else []
    notes += [f"{len(failed)} failed"] if failed else []
    if not notes or result.status not in (0, 1):
        notes.append(result.ending())
    figure = ", ".join(notes)
    part.fact(item, "", f"{figure}, {result.seconds:.0f} s", "passes", result.status == 0)
    for name in failed[:MOST_NAMED]:
        part.table.say(f"    {name}")
