#!/usr/bin/env python3
"""Draws the hit's time by threads, beside other caches, from `ipccache_targets --json`."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 540, 64, 326
COLOURS = ["#0072b2", "#d55e00", "#555555"]
LABEL_HEIGHT = 16

Curves = dict[str, dict[int, float]]


def read_curves(path: Path) -> tuple[str, Curves]:
    """What it ran on, and each cache's nanoseconds by threads."""
    results = json.loads(path.read_text(encoding="utf-8"))
    curves: Curves = {}
    for figure in results["figures"]:
        if figure["name"] == "hit by threads":
            for name, value in ("libipccache", "value"), (figure["peer"], "peer_value"):
                curves.setdefault(name, {})[figure["threads"]] = float(figure[value])
    if not curves:
        raise ValueError("it has no hit by threads: run the group 'hit' on a GPU")
    return f"{results['device']}, {results['runtime']}, {results['cpus']} CPUs", curves


def duration(ns: float) -> str:
    return f"{ns / 1000:.3g} \N{MICRO SIGN}s" if ns >= 999.5 else f"{ns:.3g} ns"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(machine: str, curves: Curves) -> str:
    """Both axes are logarithmic."""
    threads = sorted({count for curve in curves.values() for count in curve})
    times = [ns for curve in curves.values() for ns in curve.values()]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1

    def x(count: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(count) / max(math.log2(threads[-1]), 1)

    def y(ns: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(ns) - low) / (high - low)

    title = "Time of a cache hit and its release, for each thread"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        'font-family="sans-serif" font-size="13">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 24, title, 'font-size="16" font-weight="bold"'),
        text(LEFT, 44, machine, 'fill="#555555"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 12, "threads, a handle each", 'text-anchor="middle"'),
    ]
    for ns in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(ns):.1f}H{RIGHT}" stroke="#dddddd"/>')
        parts.append(text(LEFT - 10, y(ns) + 4, duration(ns), 'text-anchor="end"'))
    parts += [text(x(count), BOTTOM + 20, str(count), 'text-anchor="middle"') for count in threads]

    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(curves)}
    label_y = 0.0
    # From the top down, so that a label can make way for the one above it.
    for name, curve in sorted(curves.items(), key=lambda item: -item[1][max(item[1])]):
        points = [(x(count), y(ns)) for count, ns in sorted(curve.items())]
        line = " ".join(f"{px:.1f},{py:.1f}" for px, py in points)
        fill = f'fill="{colours[name]}"'
        parts.append(
            f'<polyline points="{line}" fill="none" stroke="{colours[name]}" stroke-width="2"/>'
        )
        parts += [f'<circle cx="{px:.1f}" cy="{py:.1f}" r="3.5" {fill}/>' for px, py in points]
        label_y = max(points[-1][1] + 4, label_y + LABEL_HEIGHT)
        parts.append(text(RIGHT + 12, label_y, f"{name}: {duration(curve[max(curve)])}", fill))
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    args = parser.parse_args()
    try:
        args.svg.write_text(draw(*read_curves(args.json)), encoding="utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"plot.py: cannot draw {args.json}: {error}")
    except (KeyError, TypeError):
        sys.exit(f"plot.py: {args.json} was not written by ipccache_targets --json")


if __name__ == "__main__":
    main()
