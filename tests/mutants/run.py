#!/usr/bin/env python3
"""Runs cargo-mutants on the core's heap, pins, events and ranges.

It fails if a mutant passes the unit tests and survivors.toml does not explain it, or if an
explanation there matches no mutant. Each mutant needs a build, so the mutants are made in a copy of
the core that has only its data structures, and only the tests of the part in question.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The files of each part, and a pattern for its modules in core/src/tests.
PARTS = {
    "ranges": (["ranges/*.rs"], "ranges"),
    "pins": (["pins.rs"], "pins"),
    "events": (["events.rs", "queues.rs"], "events|queues"),
    "heap": (["heap/*.rs"], "heap"),
}
# The modules above the data structures, which the copy leaves out.
UPPER = "executor|internal|launch|lock|machine|mapping|observe|shell|steps|transfer"
ENVIRONMENT = {
    "CARGO_PROFILE_DEV_OPT_LEVEL": "0",
    "CARGO_PROFILE_DEV_DEBUG": "0",
    "CARGO_INCREMENTAL": "1",
    "RUSTFLAGS": "-Cprefer-dynamic --cap-lints=allow",
    "RUST_BACKTRACE": "0",
    "PROPTEST_MAX_SHRINK_ITERS": "0",
}
# A mutant that loops for ever is stopped by its use of the processor and of memory, which a busy
# machine does not change. Stopping at the first failed test is an unstable option of the harness.
RUNNER = ["prlimit", "--cpu=10:11", "--as=2000000000", "--core=0", "env", "RUSTC_BOOTSTRAP=1"]
HARNESS = ["--test-threads=1", "-Zunstable-options", "--fail-fast"]


def remove(path: Path, pattern: str) -> None:
    """Removes the lines that start with the pattern, and their attributes."""
    path.write_text(re.sub(rf"(?m)^(#\[.*\]\n)*({pattern}).*\n", "", path.read_text()))


def make_copy(tree: Path, part: str) -> None:
    shutil.rmtree(tree / "core", ignore_errors=True)
    source = shutil.copytree(ROOT / "core/src", tree / "core/src", copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", tree)
    workspace = re.sub(r"(?ms)^members = .*?^default-members.*?$", 'members = ["core"]',
                       (ROOT / "Cargo.toml").read_text())
    (tree / "Cargo.toml").write_text(workspace)
    manifest = Path(shutil.copy(ROOT / "core/Cargo.toml", tree / "core"))
    remove(manifest, r"outboard-|\[\[.*\]\](\n.+)*")
    for module in ("lib.rs", "testing/mod.rs"):
        remove(source / module, rf"(pub )?(mod|use) ({UPPER})\b")
    remove(source / "tests/mod.rs", rf"mod (?!({PARTS[part][1]});)")
    if part != "ranges":
        remove(source / "ranges/mod.rs", "mod tests;")
    (tree / ".cargo").mkdir(exist_ok=True)
    (tree / ".cargo/config.toml").write_text(f"[target.'cfg(unix)']\nrunner = {RUNNER}\n")


def explained(tree: Path, part: str, names: list[str]) -> list[str]:
    """The mutants that survivors.toml explains."""
    found = []
    for entry in tomllib.loads(Path(__file__).with_name("survivors.toml").read_text()).get(part, []):
        for change, code in entry["mutants"]:
            matches = [name for name in names if is_at(tree, name, change, code)]
            if not matches:
                sys.exit(f"survivors.toml: there is no mutant {change!r} at {code!r}")
            found += matches
    return found


def is_at(tree: Path, name: str, change: str, code: str) -> bool:
    """Whether the mutant makes a change that matches, at the start of this code."""
    file, line, column, description = name.split(":", 3)
    if change not in description:
        return False
    return (tree / file).read_text().splitlines()[int(line) - 1][int(column) - 1:].startswith(code)


def test_part(out: Path, part: str, iterate: bool) -> Counter[str]:
    """Returns how many of the part's mutants had each outcome."""
    tree = out / part
    make_copy(tree, part)
    environment = os.environ | ENVIRONMENT | {"CARGO_TARGET_DIR": str(out / "target")}
    files = [f"--file=core/src/{file}" for file in PARTS[part][0]]
    command = ["cargo", "mutants", "--package=outboard-core", *files]
    names = subprocess.check_output([*command, "--list"], cwd=tree, env=environment, text=True).splitlines()
    outcomes = dict.fromkeys(explained(tree, part, names), "explained")
    # Some code is built only with `alloc`, and some only without it. What survives the first build
    # is tried in the second.
    for build, features in (("hosted", "testing,alloc"), ("firmware", "testing")):
        results = tree / build / "mutants.out"
        known = [name for name, outcome in outcomes.items() if outcome != "missed"]
        if len(known) == len(names):
            break
        # TOML reads JSON's strings and arrays.
        patterns = ["^" + re.sub(r"[^\w :<>]", r"\\\g<0>", name) + "$" for name in known]
        config = tree / f"{build}.toml"
        config.write_text(f"exclude_re = {json.dumps(patterns)}\n")
        if not iterate:
            shutil.rmtree(results, ignore_errors=True)
        status = subprocess.run(
            [*command, "--in-place", "--iterate", "--timeout=300", f"--config={config}", f"--output={results.parent}",
             f"--features={features}", "--cargo-arg=--lib", "--", "--", *HARNESS],
            cwd=tree, env=environment).returncode
        # 2 and 3 say that some mutants were missed or timed out.
        if status not in (0, 2, 3):
            sys.exit(f"cargo mutants failed on {part}")
        for outcome in ("previously_caught", "caught", "unviable", "timeout", "missed"):
            listed = results / f"{outcome}.txt"
            for name in listed.read_text().splitlines() if listed.exists() else []:
                if name in names and name not in known:
                    outcomes[name] = outcome
    for name in names:
        if outcomes.setdefault(name, "missed") == "missed":
            print("not explained:", name)
    return Counter(outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--iterate", action="store_true", help="skip the mutants that the last run caught")
    parser.add_argument("--out", type=Path, default=ROOT / "target/mutants", help="the folder to work in")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    counts = {part: test_part(arguments.out.resolve(), part, arguments.iterate) for part in arguments.parts or PARTS}
    for part, count in counts.items():
        print(f"{part}: {count.total()} mutants:", ", ".join(f"{n} {outcome}" for outcome, n in count.most_common()))
    return any(count["missed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
