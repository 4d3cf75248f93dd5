"""The parts that run ipccache_targets: its groups, and the comparison with release 1.0."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from part import Failure, Part
from process import Result

GROUP_SECONDS = 105  # It ends a group that hangs by itself, after 100.
EXIT_MISSED = 3


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if unit == "ns" and abs(value) >= 1000:
        return f"{value / 1e3:.3g} us" if abs(value) < 1e6 else f"{value / 1e6:.4g} ms"
    return f"{value:.4g}" + {"ns": " ns", "bytes": " B", "percent": "%"}.get(unit, "")


def report_miss(part: Part, figure: dict[str, Any]) -> None:
    threads = f" ({figure['threads']})" if "threads" in figure else ""
    peer = amount(figure["peer_value"], figure["unit"]) if "peer" in figure else ""
    value = amount(figure["value"], figure["unit"])
    part.timing(figure["name"] + threads, peer, value, figure["target"], False)


def measure(
    part: Part, arguments: list[str | Path], env: dict[str, str]
) -> tuple[list[dict[str, Any]], Result]:
    path = part.scratch / "figures.json"
    quick = ["--quick"] if part.options.on_double else []
    command: list[str | Path] = [part.tree.targets, *quick, "--json", path, *arguments]
    result = part.run(command, env | {"DOUBLE_DEVICE_MIB": "16384"}, GROUP_SECONDS)
    if result.status not in (0, EXIT_MISSED):
        raise Failure(result.ending())
    figures = json.loads(path.read_text())["figures"]
    if not figures:
        raise Failure("it measured nothing")
    return figures, result


def run(part: Part, item: str) -> None:
    """A row for the group, and one for each target that it missed."""
    as_installed = part.tree.baseline / "new"  # The tests' own build has assertions.
    env = {"LD_LIBRARY_PATH": str(as_installed)} if as_installed.exists() else {}
    figures, result = measure(part, [item], env)
    verdicts = [figure.get("verdict") for figure in figures if "target" in figure]
    text = f"{verdicts.count('met')} of {len(verdicts)} met"
    if part.options.on_double:
        text = f"{len(figures)} figures"
    elif unknown := verdicts.count("not measured"):
        text += f", {unknown} unknown"
    met = result.status != EXIT_MISSED
    part.timing(item, "", f"{text}, {result.seconds:.0f} s", "none missed", met)
    for figure in figures:
        if figure.get("verdict") == "MISSED":
            report_miss(part, figure)


def run_baseline(part: Part, backend: str) -> None:
    """A row for each operation, with release 1.0's time in the column of bare figures."""
    old, new = part.tree.baseline / "old", part.tree.baseline / "new"
    if not old.exists():
        part.skip(backend, "1.0 was not built")
        return
    arguments: list[str | Path] = ["--old", old, "--new", new, "baseline"]
    for figure in measure(part, arguments, {"IPCCACHE_BACKEND": backend})[0]:
        check = f"{backend}, {figure['name']}"
        before = f"1.0: {amount(figure['peer_value'], 'ns')}"
        now = f"{amount(figure['value'], 'ns')}: {figure['value'] / figure['peer_value']:.2f}x"
        if figure["verdict"] == "not measured":
            part.figure(check, before, f"{now}, too noisy")
        else:
            part.timing(check, before, now, figure["target"], figure["verdict"] == "met")
