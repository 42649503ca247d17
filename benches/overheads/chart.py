#!/usr/bin/env python3
"""Draws the samples of `compare.py --json` as an SVG. Usage: chart.py SAMPLES TITLE > CHART"""

import json
import math
import sys
from html import escape
from pathlib import Path

from compare import floor_for, medians

LEFT, WIDTH, TOP, STEP = 200, 560, 70, 15
LOWEST, HIGHEST = 0.1, 10_000
COLOURS = {"LLVM": "#c2410c", "tuned LLVM": "#7c3aed", "floor": "#0f766e"}


def across(ratio: float) -> float:
    clamped = min(max(ratio, LOWEST), HIGHEST)
    return round(LEFT + WIDTH * math.log(clamped / LOWEST) / math.log(HIGHEST / LOWEST), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}"/>'


def dot(x: float, y: float, series: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="4" fill="{COLOURS[series]}"/>'


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    figures = medians(json.loads(Path(sys.argv[1]).read_text()))
    bottom = TOP + STEP * len(figures["outboard"])
    parts = ['<rect width="100%" height="100%" fill="white"/>', text(10, 18, sys.argv[2])]
    for index, series in enumerate(COLOURS):
        parts += [dot(LEFT + 110 * index, 36, series), text(LEFT + 110 * index + 9, 40, series)]
    for ratio in (0.1, 1, 10, 100, 1000, 10_000):
        colour = "black" if ratio == 1 else "#ccc"
        parts.append(line(across(ratio), TOP - 8, across(ratio), bottom - 6, colour))
        parts.append(text(across(ratio), TOP - 12, f"{ratio:,}x", "middle"))
    for index, (row, ours) in enumerate(figures["outboard"].items()):
        y = TOP + STEP * index
        parts += [line(LEFT, y, LEFT + WIDTH, y, "#eee"), text(LEFT - 8, y + 4, row, "end")]
        times = [figures.get(name, {}).get(row) for name in ("llvm", "tuned")]
        times.append(floor_for(row, figures.get("floor", {})))
        parts += [dot(across(t / ours), y, series) for series, t in zip(COLOURS, times) if t]
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 4}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">')
    print("\n".join(parts) + "\n</svg>")


if __name__ == "__main__":
    main()
