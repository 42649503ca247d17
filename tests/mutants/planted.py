#!/usr/bin/env python3
"""Plants each bug of planted.toml in a copy of the core, and prints how far it shrinks.

It fails unless a state machine finds the bug, and shrinks it to a few steps.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from small_core import HARNESS, PARTS, ROOT, make_copy

MOST_STEPS = 8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words",
        nargs="?",
        default="",
        help="plant only the bugs with this in their name, and print their steps",
    )
    parser.add_argument(
        "--out", type=Path, default=ROOT / "target/mutants", help="the folder to work in"
    )
    arguments = parser.parse_args()
    failed = False
    for name, bug in tomllib.loads(Path(__file__).with_name("planted.toml").read_text()).items():
        if arguments.words not in name:
            continue
        part = next((part for part in PARTS if bug["file"].startswith(part)), "heap")
        tree, environment = make_copy(arguments.out.resolve(), part)
        file = tree / "core/src" / bug["file"]
        if file.read_text().count(bug["right"]) != 1:
            sys.exit(f"{name}: {bug['file']} must have {bug['right']!r} exactly once")
        file.write_text(file.read_text().replace(bug["right"], bug["wrong"]))
        # The cases beside the heap's machine might find the bug first.
        machines = "state_machine" if part == "heap" else "_storage"
        run = subprocess.run(
            ["cargo", "test", "--lib", "--features=testing,alloc", "--", machines, *HARNESS],
            cwd=tree,
            env=environment,
            capture_output=True,
            text=True,
        )
        found = re.search(r"after (\d+) steps from .*\n(    .*\n)*", run.stdout)
        print(f"{found[1]:>3} steps" if found else "not found", name, sep="  ", flush=True)
        if arguments.words or not found:
            print(found[0] if found else run.stdout + run.stderr)
        failed |= not found or int(found[1]) > MOST_STEPS
    return failed


if __name__ == "__main__":
    sys.exit(main())
