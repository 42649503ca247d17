#!/usr/bin/env python3
"""Builds the OpenMP programs in tests/programs and runs each under `outboard run`.

A program passes by exiting 0, and is skipped by exiting 77. Comment lines can ask for more:

    // flags: -g              more compiler flags
    // needs: gpu             only for toolchains with this word in their name; `-gpu` for the others
    // run: NAME=value arg    one more run, with settings and arguments; the next lines apply to it
    // fails                  it must end with a status other than 0
    // says: REGEX            its output must match
    // never: REGEX           its output must not match

NAME.lib.c is built as a shared library, whose path is NAME's first argument. Fortran programs are
for toolchains with `flang` in their name, and the others are not.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "tests" / "programs"
SKIPPED = 77


@dataclass
class Run:
    words: list[str] = field(default_factory=list)
    fails: bool = False
    says: list[str] = field(default_factory=list)
    never: list[str] = field(default_factory=list)


@dataclass
class Program:
    source: Path
    flags: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    def suits(self, toolchain: str) -> bool:
        words = toolchain.split("-")
        if ("flang" in words) != (self.source.suffix == ".F90"):
            return False
        return all((need.lstrip("-") in words) != need.startswith("-") for need in self.needs)


def read(source: Path) -> Program:
    program = Program(source)
    directives = r"^// (flags|needs|run|fails|says|never)(?:: ?(.*))?$"
    for key, value in re.findall(directives, source.read_text(), re.MULTILINE):
        if key in ("flags", "needs"):
            getattr(program, key).extend(shlex.split(value))
            continue
        if key == "run" or not program.runs:
            program.runs.append(Run(shlex.split(value) if key == "run" else []))
        if key == "fails":
            program.runs[-1].fails = True
        elif key != "run":
            getattr(program.runs[-1], key).append(value)
    program.runs = program.runs or [Run()]
    return program


def build(program: Program, compiler: str, binary: Path) -> str | None:
    """Returns what went wrong, if anything."""
    library = program.source.with_suffix(".lib.c")
    jobs = [(program.source, binary, program.flags)]
    if library.exists():
        jobs.append((library, binary.with_suffix(".so"), ["-shared", "-fPIC"]))
    binary.parent.mkdir(parents=True, exist_ok=True)
    for source, output, flags in jobs:
        headers = re.findall(r'#include "(.*)"', source.read_text())
        changed = max(path.stat().st_mtime for path in [source, *map(SOURCES.joinpath, headers)])
        if output.exists() and output.stat().st_mtime > changed:
            continue
        mode = ["--driver-mode=g++"] if source.suffix == ".cpp" else []
        command = [*shlex.split(compiler), *mode, "-O1", "-fopenmp", "-fopenmp-version=51"]
        command += [str(source), *flags, "-o", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return f"{shlex.join(command)}\n{done.stderr}"
    return None


def execute(run: Run, outboard: Path, binary: Path) -> tuple[str, str]:
    """Returns the verdict, and what to show with it."""
    settings = [word for word in run.words if re.match(r"[A-Z_]+=", word)]
    library = [str(path) for path in [binary.with_suffix(".so")] if path.exists()]
    arguments = library + [word for word in run.words if word not in settings]
    command = ["env", *settings, str(outboard), "run", "--", str(binary), *arguments]
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300, check=False
        )
    except subprocess.TimeoutExpired:
        return "failed", "timed out"
    output = done.stdout.decode(errors="replace")
    if done.returncode == SKIPPED:
        return "skipped", output
    faults = [f"exit status {done.returncode}"] * ((done.returncode != 0) != run.fails)
    faults += [f"did not say {text!r}" for text in run.says if not re.search(text, output)]
    faults += [f"said {text!r}" for text in run.never if re.search(text, output)]
    return ("failed", "\n".join([*faults, output[-3000:]])) if faults else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="only programs whose names contain one of these")
    parser.add_argument(
        "--toolchain",
        action="append",
        required=True,
        metavar="NAME[=COMMAND]",
        help="such as cpu-22='clang-22 -fopenmp-targets=x86_64-pc-linux-gnu'. "
        "With no command, it runs what was built under that name before, perhaps elsewhere",
    )
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--out", type=Path, default=ROOT / "target/programs")
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    options = parser.parse_args()

    sources = sorted(path for path in SOURCES.iterdir() if path.suffixes[0] not in (".h", ".lib"))
    wanted = options.names or [""]
    programs = [read(path) for path in sources if any(name in path.stem for name in wanted)]

    def test(toolchain: str, program: Program) -> list[str]:
        name, _, compiler = toolchain.partition("=")
        binary = options.out.resolve() / name / program.source.stem
        if not program.suits(name):
            return []
        if compiler and (error := build(program, compiler, binary)):
            results = [("build", "failed", error)]
        elif options.build_only:
            return []
        else:
            results = [
                (shlex.join(run.words), *execute(run, options.outboard, binary))
                for run in program.runs
            ]
        for label, verdict, detail in results:
            line = f"{verdict:7} {name}/{program.source.stem} {label}".rstrip()
            print(f"{line}\n{detail}".rstrip() + "\n", end="", flush=True)
        return [verdict for _, verdict, _ in results]

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(test, name, each) for name in options.toolchain for each in programs]
    tally = Counter(verdict for job in jobs for verdict in job.result())
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    return 1 if tally["failed"] or not (tally or options.build_only) else 0


if __name__ == "__main__":
    sys.exit(main())
