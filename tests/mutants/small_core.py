"""Makes a copy of the core that rebuilds quickly, since each mutant needs a build.

The copy has only the data structures, and only the unit tests of one part.
"""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The modules of each part. Those of the same names in core/src/tests are its tests.
PARTS = {"ranges": ["ranges"], "pins": ["pins"], "events": ["events", "queues"], "heap": ["heap"]}
# The modules that the copy leaves out.
UPPER = "executor|internal|launch|lock|machine|mapping|observe|shell|steps|transfer"
# A test that loops for ever is stopped by its use of the processor and of memory, which a busy
# machine does not change. Stopping at the first failed test is an unstable option of the harness.
RUNNER = ["prlimit", "--cpu=15:16", "--as=2000000000", "--core=0", "env", "RUSTC_BOOTSTRAP=1"]
HARNESS = ["--test-threads=1", "-Zunstable-options", "--fail-fast"]


def remove(path: Path, pattern: str) -> None:
    """Removes the lines that start with the pattern, and their attributes."""
    path.write_text(re.sub(rf"(?m)^(#\[.*\]\n)*({pattern}).*\n", "", path.read_text()))


def make_copy(out: Path, part: str) -> tuple[Path, dict[str, str]]:
    """Returns the copy's workspace, and the environment in which to run cargo there."""
    tree = out / part
    shutil.rmtree(tree / "core", ignore_errors=True)
    source = shutil.copytree(ROOT / "core/src", tree / "core/src", copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", tree)
    workspace = (ROOT / "Cargo.toml").read_text()
    (tree / "Cargo.toml").write_text(
        re.sub(r"(?ms)^members = .*?^default-members.*?$", 'members = ["core"]', workspace)
    )
    remove(
        Path(shutil.copy(ROOT / "core/Cargo.toml", tree / "core")), r"outboard-|\[\[.*\]\](\n.+)*"
    )
    for module in ("lib.rs", "testing/mod.rs"):
        remove(source / module, rf"(pub )?(mod|use) ({UPPER})\b")
    remove(source / "tests/mod.rs", rf"mod (?!({'|'.join(PARTS[part])});)")
    (tree / ".cargo").mkdir(exist_ok=True)
    (tree / ".cargo/config.toml").write_text(f"[target.'cfg(unix)']\nrunner = {RUNNER}\n")
    return tree, os.environ | {
        "CARGO_TARGET_DIR": str(out / "target"),
        "CARGO_PROFILE_DEV_OPT_LEVEL": "0",
        "CARGO_PROFILE_DEV_DEBUG": "0",
        "CARGO_INCREMENTAL": "1",
        "RUSTFLAGS": "-Cprefer-dynamic --cap-lints=allow",
        "RUST_BACKTRACE": "0",
    }
