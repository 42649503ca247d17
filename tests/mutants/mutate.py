#!/usr/bin/env python3
"""Runs cargo-mutants on the core's heap, pins, events and ranges.

It fails if a mutant passes the unit tests and survivors.toml does not explain it, or if an
explanation there matches no mutant.
"""

import argparse
import json
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

from small_core import HARNESS, PARTS, ROOT, make_copy

OUTCOMES = {
    "CaughtMutant": "caught",
    "Unviable": "unviable",
    "Timeout": "timed out",
    "MissedMutant": "missed",
}
# Some code is built only with `alloc`, and some only without it. What survives the first build is
# tried in the second.
BUILDS = {"hosted": "testing,alloc", "firmware": "testing"}


def files(part: str) -> list[str]:
    return [
        f"--file=core/src/{module}{rest}" for module in PARTS[part] for rest in (".rs", "/*.rs")
    ]


def is_at(tree: Path, name: str, change: str, code: str) -> bool:
    """Whether the mutant's name ends with `change`, and what it changes is the start of `code`."""
    file, line, column, _ = name.split(":", 3)
    return name.endswith(change) and (tree / file).read_text().splitlines()[int(line) - 1][
        int(column) - 1 :
    ].startswith(code)


def explained(tree: Path, part: str, names: list[str]) -> list[str]:
    """The mutants that survivors.toml explains."""
    found = []
    for change, code in tomllib.loads(Path(__file__).with_name("survivors.toml").read_text()).get(
        part, []
    ):
        matches = [name for name in names if is_at(tree, name, change, code)]
        if len(matches) != 1:
            sys.exit(
                f"survivors.toml: {len(matches)} mutants {change!r} at {code!r}, and there must be one"
            )
        found += matches
    return found


def take_results(tree: Path, build: str) -> dict[str, str]:
    """Moves what cargo-mutants has found, even if it was interrupted, into a file that lasts."""
    kept, latest = tree / f"{build}.json", tree / build / "mutants.out/outcomes.json"
    results: dict[str, str] = json.loads(kept.read_text()) if kept.exists() else {}
    for it in json.loads(latest.read_text())["outcomes"] if latest.exists() else []:
        if it["scenario"] != "Baseline":
            is_stopped = "SIGXCPU" in (latest.parent / it["log_path"]).read_text(errors="replace")
            results[it["scenario"]["Mutant"]["name"]] = (
                "timed out" if is_stopped else OUTCOMES[it["summary"]]
            )
    kept.write_text(json.dumps(results))
    latest.unlink(missing_ok=True)
    return results


def test_part(out: Path, part: str, iterate: bool) -> Counter[str]:
    """Returns how many of the part's mutants had each outcome."""
    tree, environment = make_copy(out, part)
    environment["PROPTEST_MAX_SHRINK_ITERS"] = "0"
    command = ["cargo", "mutants", "--package=outboard-core", *files(part)]
    names = subprocess.check_output(
        [*command, "--list"], cwd=tree, env=environment, text=True
    ).splitlines()
    outcomes = dict.fromkeys(names, "missed") | dict.fromkeys(
        explained(tree, part, names), "explained"
    )

    def update(build: str) -> None:
        outcomes.update(
            {
                name: it
                for name, it in take_results(tree, build).items()
                if outcomes.get(name) == "missed"
            }
        )

    for build in BUILDS:
        if not iterate:
            take_results(tree, build)
            (tree / f"{build}.json").unlink()
        update(build)
    for build, features in BUILDS.items():
        if "missed" not in outcomes.values():
            break
        # With --iterate, cargo-mutants skips the mutants that this file lists.
        skipped = tree / build / "mutants.out/previously_caught.txt"
        skipped.parent.mkdir(parents=True, exist_ok=True)
        for stale in skipped.parent.glob("*.txt"):
            stale.unlink()
        skipped.write_text("".join(f"{name}\n" for name, it in outcomes.items() if it != "missed"))
        status = subprocess.run(
            [
                *command,
                "--in-place",
                "--iterate",
                "--shuffle",
                "--timeout=600",
                f"--output={tree / build}",
                f"--features={features}",
                "--cargo-arg=--lib",
                "--",
                "--",
                *HARNESS,
            ],
            cwd=tree,
            env=environment,
        ).returncode
        # 2 and 3 say that some mutants were missed or timed out.
        if status not in (0, 2, 3):
            sys.exit(f"cargo mutants failed on {part}")
        update(build)
    sys.stdout.writelines(
        f"not explained: {name}\n" for name, it in outcomes.items() if it == "missed"
    )
    return Counter(outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument(
        "--iterate", action="store_true", help="skip the mutants that earlier runs have settled"
    )
    parser.add_argument(
        "--out", type=Path, default=ROOT / "target/mutants", help="the folder to work in"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    counts = {
        part: test_part(arguments.out.resolve(), part, arguments.iterate)
        for part in arguments.parts or PARTS
    }
    for part, count in counts.items():
        print(
            f"{part}: {count.total()} mutants:",
            ", ".join(f"{n} {outcome}" for outcome, n in count.most_common()),
        )
    return any(count["missed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
