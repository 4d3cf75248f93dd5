"""The groups of ipccache_targets: a row for each, and one for each target that it missed."""

from __future__ import annotations

import json
from typing import Any

from part import Failure, Part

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


def run(part: Part, item: str) -> None:
    path = part.scratch / f"{item}.json"
    quick = ["--quick"] if part.options.on_double else []
    env = {"DOUBLE_DEVICE_MIB": "16384"}
    result = part.run([part.tree.targets, *quick, "--json", path, item], env, GROUP_SECONDS)
    if result.status not in (0, EXIT_MISSED):
        raise Failure(result.ending())
    figures = json.loads(path.read_text())["figures"]
    if not figures:
        raise Failure("it measured nothing")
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
