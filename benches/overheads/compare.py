#!/usr/bin/env python3
"""Runs the overhead benchmarks on Outboard, on stock LLVM and in raw CUDA, and prints the ratios.

The contenders take turns, group by group and round by round. A figure is the median of the rounds.
"""

import argparse
import json
import math
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
FLOOR_GROUPS = "launch reduce update rect memset startup lookup threads nowait".split()
PROGRAMS = ["solver", "walkers"]
GROUPS = [*FLOOR_GROUPS, *"data alloc pages small crowd long chain deferred".split(), *PROGRAMS]
# The groups of copies.c, with their arguments. They run only when they are named.
COPIES = {"idle": ["idle"], "busy": ["busy"], "bound": ["busy"]}
COPIES |= {f"first{size}": ["first", str(size)] for size in [4, 256, 2048, 16384, 262144]}
# Groups that are another group under a setting. Their rows get their name in front.
SETTINGS = {"deferred": ("OUTBOARD_DEFER_WAITS", "on"), "bound": ("OMP_PROC_BIND", "true")}
CONTENDERS = ["outboard", "llvm", "tuned", "floor"]

# For a row: the floor's rows that do the same work. The best match of each pattern is added up.
FLOORS = {
    r"(empty|present8|reduce_1M)": [r"\1_(spin|sync)"],
    r"(map\d+)": [r"\1_packed_(spin|sync)"],
    r"update_(to|from)_4KiB": [r"(pinned|pageable)_\1_4KiB"],
    r"update_(to|from)_(\d+MiB)": [r"staged_.*_\1_\2"],
    r"enter_exit_4KiB": [r"(pinned|pageable)_to_4KiB", r"(pinned|pageable)_from_4KiB"],
    r"enter_exit_(\d+MiB)": [r"staged_.*_to_\1", r"staged_.*_from_\1"],
    r"(rect_.*)": [r"\1_(memcpy3d|packed)"],
    r"(live100k_lookup)": [r"\1_sorted_array"],
    r"(memset.*|start.*|pinned.*|threads8_per_region|nowait_per_region)": [r"\1"],
}

Samples = dict[str, dict[str, list[float]]]
Figures = dict[str, dict[str, float]]


def build(compiler: str, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    commands = {
        name: [*shlex.split(compiler), "-O2", "-w", "-fopenmp", f"{name}.c", "-lm"]
        for name in ["omp_overheads", "copies", *PROGRAMS]
    }
    commands["cuda_floor"] = ["cc", "-O2", "-pthread", "cuda_floor.c"]
    for name in ["spin_shim", "driver_clock"]:
        commands[f"{name}.so"] = ["cc", "-O2", "-shared", "-fPIC", f"{name}.c"]
    for name, command in commands.items():
        subprocess.run([*command, "-o", str(out / name)], cwd=HERE, check=True)


def command_for(contender: str, group: str, options: argparse.Namespace) -> list[str] | None:
    out: Path = options.out
    if contender == "floor":
        return [str(out / "cuda_floor"), group] if group in FLOOR_GROUPS else None
    if group in PROGRAMS:
        program = [str(out / group)]
    elif group in COPIES:
        program = [str(out / "copies"), *COPIES[group]]
    else:
        program = [str(out / "omp_overheads"), "chain" if group == "deferred" else group]
    if contender == "outboard":
        return [str(options.outboard), "run", "--", *program]
    if contender == "tuned":
        spin = [] if options.cpu else [f"LD_PRELOAD={out / 'spin_shim.so'}"]
        return ["env", *spin, "LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=1073741824", *program]
    return program


def measure(command: list[str], group: str) -> dict[str, float]:
    """Microseconds by row. A whole program is timed from its start to its exit."""
    environment = {**os.environ, "OMP_TARGET_OFFLOAD": "mandatory"}
    if group in SETTINGS:
        environment.update([SETTINGS[group]])
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=True)
    if group in PROGRAMS:
        return {group: (time.perf_counter() - start) * 1e6}
    scale = {"us": 1, "ms": 1e3}
    rows = (line.split() for line in done.stdout.splitlines())
    prefix = f"{group}_" if group in SETTINGS else ""
    return {prefix + row: float(time) * scale[unit] for row, time, unit in rows if unit in scale}


def earlier_samples(kept: Path | None) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    if kept and kept.exists():
        for contender, rows in json.loads(kept.read_text()).items():
            samples[contender].update(rows)
    return samples


def medians(samples: Samples) -> Figures:
    return {
        name: {row: statistics.median(values) for row, values in rows.items()}
        for name, rows in samples.items()
    }


def floor_for(row: str, floor: dict[str, float]) -> float | None:
    for pattern, parts in FLOORS.items():
        if match := re.fullmatch(pattern, row):
            wanted = [match.expand(part) for part in parts]
            found = [[t for name, t in floor.items() if re.fullmatch(w, name)] for w in wanted]
            return sum(min(times) for times in found) if all(found) else None
    return None


def rounded(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(max(value, 1e-3))))}f}{unit}"


def table(figures: Figures, peers: list[str]) -> str:
    titles = ["Outboard", *peers, "floor", *[f"{peer} / Outboard" for peer in peers]]
    titles.append("Outboard / floor")
    lines = ["| Row (µs) | " + " | ".join(titles) + " |", "|---|" + "--:|" * len(titles)]
    for row, ours in figures["outboard"].items():
        stock = [figures.get(peer.lower(), {}).get(row) for peer in peers]
        floor = floor_for(row, figures.get("floor", {}))
        ratios = [other and other / ours for other in stock] + [floor and ours / floor]
        cells = [rounded(time) for time in [ours, *stock, floor]] + [rounded(r) for r in ratios]
        lines.append(f"| `{row}` | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"of {' '.join(GROUPS)}, which are the default, and {' '.join(COPIES)}"
    parser.add_argument("groups", nargs="*", help=choices)
    parser.add_argument("--cc", help="build first, with this clang command and its offload flags")
    parser.add_argument("--out", type=Path, default=ROOT / "target/overheads")
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds")
    parser.add_argument("--without", action="append", default=[], choices=CONTENDERS[1:])
    parser.add_argument("--cpu", action="store_true", help="the programs are for the CPU device")
    parser.add_argument("--json", type=Path, help="keep every sample here, with those it holds")
    options = parser.parse_args()
    options.out = options.out.resolve()
    if unknown := set(options.groups) - {*GROUPS, *COPIES}:
        parser.error(f"unknown groups: {' '.join(sorted(unknown))}")
    if options.cc:
        build(options.cc, options.out)

    absent = options.without + ["floor"] * options.cpu
    contenders = [name for name in CONTENDERS if name not in absent]
    samples = earlier_samples(options.json)
    for turn in range(options.rounds):
        for group in options.groups or GROUPS:
            print(f"round {turn + 1} of {options.rounds}: {group}", file=sys.stderr)
            for contender in contenders[:: -1 if turn % 2 else 1]:
                if command := command_for(contender, group, options):
                    for row, value in measure(command, group).items():
                        samples[contender][row].append(value)
            if options.json:
                options.json.write_text(json.dumps(samples))
    if samples:
        print(table(medians(samples), ["LLVM", "tuned"]))


if __name__ == "__main__":
    main()
