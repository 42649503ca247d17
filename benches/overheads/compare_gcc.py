#!/usr/bin/env python3
"""Runs the overhead benchmarks, built by GCC, on Outboard and on GCC's own nvptx plugin.

The contenders take turns, each running all its groups in one process. A figure is the median of the
rounds. The floor is hand-written CUDA for the same work.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

from compare import HERE, ROOT, earlier_samples, measure, medians, table

SHARED_GROUPS = "launch reduce data alloc update startup lookup threads nowait saturating".split()
GROUPS = {"omp": [*SHARED_GROUPS, "long", "rect"], "acc": SHARED_GROUPS}
LANGUAGES = {"omp": "OpenMP", "acc": "OpenACC"}
# The floor's groups for each of these.
FLOOR_GROUPS = {"launch": "launch", "update": "staged", "threads": "threads", "nowait": "nowait"}
PLUGIN = "libgomp-plugin-nvptx.so.1"


def build(compiler: str, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    gcc = [*shlex.split(compiler), "-foffload=nvptx-none", "-foffload-options=-latomic", "-no-pie"]
    commands = {f"{api}_overheads": [*gcc, f"-f{name.lower()}"] for api, name in LANGUAGES.items()}
    for name, command in {**commands, "cuda_floor": ["cc"]}.items():
        flags = ["-O2", "-w", "-pthread", f"{name}.c", "-o", str(out / name)]
        subprocess.run([*command, *flags], cwd=HERE, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {' '.join(GROUPS['omp'])}; all by default")
    parser.add_argument("--cc", help="build first, with this gcc command")
    parser.add_argument("--api", action="append", choices=list(LANGUAGES), help="both by default")
    parser.add_argument("--out", type=Path, default=ROOT / "target/overheads-gcc")
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds")
    parser.add_argument("--without", action="append", default=[], choices=["gcc", "floor"])
    parser.add_argument("--json", type=Path, help="keep every sample here, with those it holds")
    options = parser.parse_args()
    out: Path = options.out.resolve()
    if unknown := set(options.groups) - set(GROUPS["omp"]):
        parser.error(f"unknown groups: {' '.join(sorted(unknown))}")
    if options.cc:
        build(options.cc, out)
    if options.rounds:
        folder = subprocess.check_output([options.outboard, "lib-dir"], text=True).strip()
        if not Path(folder, PLUGIN).exists():
            sys.exit(f"{folder} has no {PLUGIN}, so GCC's would be measured twice")

    commands: dict[str, list[str]] = {}
    for api in options.api or LANGUAGES:
        if groups := [group for group in options.groups or GROUPS[api] if group in GROUPS[api]]:
            program = [str(out / f"{api}_overheads"), *groups]
            commands[f"{api} outboard"] = [str(options.outboard), "run", "--", *program]
            commands[f"{api} gcc"] = program
            if floors := [FLOOR_GROUPS[group] for group in groups if group in FLOOR_GROUPS]:
                commands["floor"] = [str(out / "cuda_floor"), *floors]
    names = [name for name in commands if name.split()[-1] not in options.without]

    samples = earlier_samples(options.json)
    for turn in range(options.rounds):
        for name in names[:: -1 if turn % 2 else 1]:
            print(f"round {turn + 1} of {options.rounds}: {name}", file=sys.stderr)
            for row, value in measure(commands[name], name).items():
                samples[name][row].append(value)
            if options.json:
                options.json.write_text(json.dumps(samples))

    figures = medians(samples)
    for api, language in LANGUAGES.items():
        if f"{api} outboard" in figures:
            columns = {name.removeprefix(f"{api} "): rows for name, rows in figures.items()}
            print(f"{language}\n\n{table(columns, ['GCC'])}\n")


if __name__ == "__main__":
    main()
