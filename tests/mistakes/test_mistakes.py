#!/usr/bin/env python3
"""Runs the programs in this folder under `outboard check`.

A program with a `HERE` comment has a mistake on that line, and a correct twin that -DCORRECT builds.
One without is correct. A correct program must print `0 wrong`, and `check` nothing. The finding for a
mistake must name its line, say how to mend it, and match the comment for the way that it is run:

    // cpu: REGEX          on the CPU device
    // plain: REGEX        there too, with no copies of the process
    // after: REGEX        as `plain`, with `--guard-pages after`; `before` alike
    // gpu: REGEX          on a GPU
    // gpu_after: REGEX    there with `--guard-pages after`; `gpu_before` alike

A comment can have several of these words. With none for a way, that way cannot find the mistake.
`// cpu only` marks a correct program that only copies of the process can tell from a mistaken one.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
CPU_WAYS = ["cpu", "plain", "after", "before"]
GPU_WAYS = ["gpu", "gpu_after", "gpu_before"]


def build(source: Path, compiler: str, binary: Path, flags: list[str]) -> None:
    if not binary.exists() or binary.stat().st_mtime < source.stat().st_mtime:
        language = ["--driver-mode=g++"] * (source.suffix == ".cpp")
        command = [*shlex.split(compiler), *language, "-fopenmp", "-g", *flags, source.name]
        subprocess.run([*command, "-lm", "-o", str(binary)], cwd=FOLDER, check=True)


def check(outboard: Path, binary: Path, way: str) -> tuple[int, str]:
    settings = {"OUTBOARD_CHECK_FORKS": "on" if way in ["cpu", *GPU_WAYS] else "off"}
    side = way.removeprefix("gpu_")
    options = ["--guard-pages", side] if side in ("after", "before") else []
    done = subprocess.run(
        [str(outboard), "check", *options, "--", str(binary)],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=120,
        check=False,
    )
    return done.returncode, done.stdout.decode(errors="replace")


def is_found(source: Path, expected: str, status: int, output: str) -> bool:
    text = source.read_text()
    line = text.count("\n", 0, text.index("/* HERE */")) + 1
    findings = re.findall(r"^outboard: (?:error|warning): .*\n(?: .*\n)*", output, re.MULTILINE)
    wanted = [expected, rf"{re.escape(source.name)}:{line}\n", "to mend it: |a fault on"]
    fitting = [each for each in findings if all(re.search(text, each) for text in wanted)]
    return len(fitting) == 1 and (status != 0) == any("error: " in each for each in findings)


def test(source: Path, options: argparse.Namespace) -> list[str]:
    text, verdicts = source.read_text(), []
    twins = {"correct": ["-DCORRECT"]}
    if "/* HERE */" in text:
        twins["mistaken"] = []
    for twin, flags in twins.items():
        binary = options.out.resolve() / f"{source.stem}.{twin}"
        if options.cc:
            build(source, options.cc, binary, [f"-O{options.optimisation}", *flags])
        for way in [] if options.build_only else GPU_WAYS if options.gpu else CPU_WAYS:
            expected = re.search(rf"^// (?:\w+ )*{way}(?: \w+)*: (.*)", text, re.MULTILINE)
            if not expected if twin == "mistaken" else way != "cpu" and "// cpu only" in text:
                continue
            status, output = check(options.outboard, binary, way)
            if expected and twin == "mistaken":
                has_passed = is_found(source, expected[1], status, output)
            else:
                has_passed = (status, output) == (0, "0 wrong\n")
            verdicts.append("passed" if has_passed else "failed")
            detail = "" if has_passed else f"exit status {status}\n{output}"
            print(f"{verdicts[-1]:7} {binary.name} {way}\n{detail}", end="", flush=True)
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="only programs whose names contain one of these")
    parser.add_argument("--outboard", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cc", help="clang with its offload flags; without it, nothing is built")
    parser.add_argument("--gpu", action="store_true", help="the programs are for a GPU")
    parser.add_argument("--optimisation", "-O", default="2")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    sources = sorted(FOLDER.glob("*.c*"))
    sources = [each for each in sources if any(name in each.stem for name in options.names or [""])]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        tally = Counter(sum(pool.map(lambda source: test(source, options), sources), list[str]()))
    print(f"{tally['passed']} passed, {tally['failed']} failed")
    return 1 if tally["failed"] or not (tally or options.build_only) else 0


if __name__ == "__main__":
    sys.exit(main())
