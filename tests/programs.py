#!/usr/bin/env python3
"""Builds the programs in tests/programs and runs each under `outboard run`.

A program passes by exiting 0, and is skipped by exiting 77. Comment lines can ask for more:

    // flags: -g              more compiler flags
    // kernels: FILE          builds FILE for the device, as NAME.image and NAME.bc
    // links                  it uses outboard.h, so it is linked with the library of --outboard
    // needs: gpu             only for toolchains with this word in their name; `-gpu` for the others;
                              `22+` for that release and later ones
    // also: gcc 14           for GCC too, if the toolchain has these words in its name
    // alone                  it fills the GPU or measures it, so it runs after the others, by itself
    // run: NAME=value arg    one more run, with settings and arguments; the next lines apply to it
    // check: NAME=value arg  the same under `outboard check`
    // fails                  it must end with a status other than 0
    // says: REGEX            its output must match
    // never: REGEX           its output must not match
    // explains: REGEX        as `says`, but a stock runtime need not
    // own                    a stock runtime cannot pass it
    // mistaken               it makes a mistake on purpose, which `outboard check` must find
    // unchecked              it cannot pass under `outboard check`, for another reason

In a REGEX, `@name` stands for the number of the line that has the comment `/* @name */`.

NAME.lib.c is built as a shared library, whose path is NAME's first argument. Fortran programs are
for toolchains with `flang` in their name, and the others are not.

The programs in gcc/, in both languages, are for toolchains with `gcc` in their name. Those named
acc_* use OpenACC.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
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
    explains: list[str] = field(default_factory=list)
    own: bool = False
    checked: bool = False
    mistaken: bool = False
    unchecked: bool = False


@dataclass
class Program:
    source: Path
    flags: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    alone: bool = False
    links: bool = False
    runs: list[Run] = field(default_factory=list)

    def suits(self, toolchain: str) -> bool:
        words = toolchain.split("-")
        if self.source.parent.name == "gcc":
            meant = "gcc" in words
        elif "gcc" in words:
            meant = bool(self.also) and set(self.also) <= set(words)
        else:
            meant = ("flang" in words) == (self.source.suffix == ".F90")
        if not meant:
            return False
        release = max((int(word) for word in words if word.isdigit()), default=0)
        words += [f"{older}+" for older in range(release + 1)]
        return all((need.lstrip("-") in words) != need.startswith("-") for need in self.needs)


def read(source: Path) -> Program:
    text = source.read_text()
    lines = text.splitlines()
    program = Program(source, alone="// alone" in lines, links="// links" in lines)
    for mark in re.finditer(r"/\* (@\w+) \*/", text):
        line = mark.string.count("\n", 0, mark.start()) + 1
        text = re.sub(rf"{mark[1]}\b", str(line), text)
    keys = "flags|needs|also|kernels|run|check|fails|says|never|explains|own|mistaken|unchecked"
    for key, value in re.findall(rf"^(?://|!) ({keys})(?:: ?(.*))?$", text, re.MULTILINE):
        if key in ("flags", "needs", "also", "kernels"):
            getattr(program, key).extend(shlex.split(value))
            continue
        if key in ("run", "check"):
            program.runs.append(Run(shlex.split(value), checked=key == "check"))
            continue
        program.runs = program.runs or [Run()]
        if key in ("fails", "own", "mistaken", "unchecked"):
            setattr(program.runs[-1], key, True)
        else:
            getattr(program.runs[-1], key).append(value)
    program.runs = program.runs or [Run()]
    return program


def last_change(source: Path) -> float:
    headers = [source.parent / name for name in re.findall(r'#include "(.*)"', source.read_text())]
    return max([source.stat().st_mtime, *map(last_change, headers)])


def language_flags(source: Path, output: Path, gcc: bool) -> list[str]:
    if not gcc:
        own = {".cpp": ["--driver-mode=g++"], ".F90": ["-J", str(output.parent)]}
        return [*own.get(source.suffix, []), "-fopenmp", "-fopenmp-version=51"]
    # A ptxas on the path would refuse GCC's old architectures, and the image that is bad on purpose.
    flags = ["-foffload=nvptx-none", "-foffload-options=nvptx-none=-Wa,--no-verify -latomic"]
    flags += ["-pthread", "-fopenacc" if source.name.startswith("acc_") else "-fopenmp"]
    flags += [] if output.suffix == ".so" else ["-no-pie"]
    if source.suffix == ".F90":
        flags += ["-J", str(output.parent), "-foffload-options=-lgfortran -lm"]
    return flags


def build_kernels(source: Path, gpu: bool, binary: Path) -> str | None:
    """PTX or a shared object, and bitcode, with no OpenMP. Returns what went wrong, if anything."""
    nvidia = ["--target=nvptx64-nvidia-cuda", "-march=sm_70", "--cuda-feature=+ptx70"]
    target = nvidia if gpu else ["-fPIC"]
    forms = {".image": ["-S" if gpu else "-shared"], ".bc": ["-c", "-emit-llvm"]}
    binary.parent.mkdir(parents=True, exist_ok=True)
    for suffix, flags in forms.items():
        output = str(binary.with_suffix(suffix))
        command = ["clang-22", "-O2", "-ffreestanding", *target, *flags, str(source), "-o", output]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return f"{shlex.join(command)}\n{done.stderr}"
    return None


def build(program: Program, compiler: str, gcc: bool, binary: Path) -> str | None:
    """Returns what went wrong, if anything."""
    for name in program.kernels:
        if error := build_kernels(SOURCES / name, "gpu" in binary.parent.name.split("-"), binary):
            return error
    library = program.source.with_suffix(".lib.c")
    jobs = [(program.source, binary, program.flags)]
    if library.exists():
        jobs.append((library, binary.with_suffix(".so"), ["-shared", "-fPIC"]))
    binary.parent.mkdir(parents=True, exist_ok=True)
    for source, output, flags in jobs:
        if output.exists() and output.stat().st_mtime > last_change(source):
            continue
        libraries = ["-lgfortran", "-lm"] if gcc and source.suffix == ".F90" else []
        command = [*shlex.split(compiler), *language_flags(source, output, gcc), "-O1"]
        command += [str(source), *flags, *libraries, "-o", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return f"{shlex.join(command)}\n{done.stderr}"
    return None


def execute(run: Run, outboard: Path | None, binary: Path) -> tuple[str, str]:
    """Returns the verdict, and what to show with it. Without `outboard` it uses the stock runtime."""
    if (run.own or run.checked) and not outboard:
        return "skipped", ""
    settings = [word for word in run.words if re.match(r"[A-Z_0-9]+=", word)]
    library = [str(path) for path in [binary.with_suffix(".so")] if path.exists()]
    arguments = library + [word for word in run.words if word not in settings]
    subcommand = ["check", "--allow-empty"] if run.checked else ["run"]
    launcher = [str(outboard), *subcommand, "--"] if outboard else []
    command = ["env", *settings, *launcher, str(binary), *arguments]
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
    says = run.says + (run.explains if outboard else [])
    faults += [f"did not say {text!r}" for text in says if not re.search(text, output)]
    faults += [f"said {text!r}" for text in run.never if re.search(text, output)]
    return ("failed", "\n".join([*faults, output[-3000:]])) if faults else ("passed", "")


def under_check(run: Run) -> Run:
    """The same run, which `outboard check` must let through unless it is mistaken."""
    if run.mistaken:
        # The checker's words take the place of the runtime's.
        return replace(run, checked=True, fails=True, says=[r"check found [1-9]"])
    return replace(run, checked=True)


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
        help="such as cpu-22='clang-22 -fopenmp-targets=x86_64-pc-linux-gnu' "
        "or gpu-gcc-12=gcc-12. "
        "With no command, it runs what was built under that name before, perhaps elsewhere",
    )
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--out", type=Path, default=ROOT / "target/programs")
    parser.add_argument("--stock", action="store_true", help="check the tests, without Outboard")
    parser.add_argument("--checked", action="store_true", help="run all under `outboard check`")
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    options = parser.parse_args()

    outboard = None if options.stock else options.outboard

    files = sorted(SOURCES.rglob("*.*"))
    sources = [path for path in files if path.suffixes[0] not in (".h", ".lib")]
    wanted = options.names or [""]
    programs = [read(path) for path in sources if any(name in path.stem for name in wanted)]
    if options.stock:
        programs = [each for each in programs if not each.links]
    building = [each.partition("=")[0] for each in options.toolchain if "=" in each]
    if linked := [each for each in programs if each.links and any(map(each.suits, building))]:
        folder = subprocess.check_output([options.outboard, "lib-dir"], text=True).rstrip("\n")
        for program in linked:
            program.flags += [f"-L{folder}", "-loutboard"]
    for program in programs if options.checked else []:
        plain = [run for run in program.runs if not run.checked and not run.unchecked]
        program.runs = [under_check(run) for run in plain]

    def test(toolchain: str, program: Program) -> list[str]:
        name, _, compiler = toolchain.partition("=")
        binary = options.out.resolve() / name / program.source.stem
        if not program.suits(name):
            return []
        if compiler and (error := build(program, compiler, "gcc" in name.split("-"), binary)):
            results = [("build", "failed", error)]
        elif options.build_only:
            return []
        else:
            results = [
                (shlex.join(run.words), *execute(run, outboard, binary)) for run in program.runs
            ]
        for label, verdict, detail in results:
            line = f"{verdict:7} {name}/{program.source.stem} {label}".rstrip()
            print(f"{line}\n{detail}".rstrip() + "\n", end="", flush=True)
        return [verdict for _, verdict, _ in results]

    tally: Counter[str] = Counter()
    for alone in (False, True):
        chosen = [each for each in programs if each.alone == alone]
        with ThreadPoolExecutor(1 if alone else options.jobs) as pool:
            jobs = [pool.submit(test, name, each) for name in options.toolchain for each in chosen]
        tally.update(verdict for job in jobs for verdict in job.result())
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    return 1 if tally["failed"] or not (tally or options.build_only) else 0


if __name__ == "__main__":
    sys.exit(main())
