"""The compiler and C library that the packages are built with.

A binary needs the glibc that it was linked with, or a newer one. So the packages are linked with an
old one, which conda-forge has for both architectures, with a GCC that uses it.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# RHEL 8's.
GLIBC = (2, 28)
# The newest symbol version of each library there. Its libgcc_s is GCC 8's.
NEWEST = {"GLIBC": GLIBC, "GCC": (7, 0, 0)}
# What conda-forge and Debian call each architecture.
CONDA = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
DEBIAN = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass
class Toolchain:
    """By default the system's own, as `cargo build` uses it."""

    target: str | None = None
    cargo_flags: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    strip: str = "strip"
    # What comes before a program that it has built, to run that here.
    launcher: list[str] = field(default_factory=list)


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def conda(folder: Path, *packages: str) -> Path:
    """Installs the packages there, unless that has been done."""
    done, wanted = folder / "installed", " ".join(packages)
    if not done.exists() or done.read_text() != wanted:
        if not shutil.which("micromamba"):
            sys.exit(f"error: micromamba is needed, to get {wanted} from conda-forge")
        shutil.rmtree(folder, ignore_errors=True)
        output("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages)
        done.write_text(wanted)
    return folder


def add_standard_library(toolchain: Toolchain, target: str, store: Path) -> None:
    """Takes the one that Rust has, or rustup's, or else has Cargo build one from its source."""
    if Path(output("rustc", "--print", "target-libdir", "--target", target)).is_dir():
        return
    version = output("rustc", "--version").split()[1]
    sources = store / f"rust-src-{version}"
    if not sources.exists() and shutil.which("rustup"):
        add = ["timeout", "120", "rustup", "target", "add", target]
        if subprocess.run(add, capture_output=True, check=False).returncode == 0:
            return
    library = conda(sources, "--no-deps", f"rust-src={version}") / "lib/rustlib/src/rust/library"
    toolchain.cargo_flags.append("-Zbuild-std=std")
    toolchain.environment |= {"RUSTC_BOOTSTRAP": "1", "__CARGO_TESTS_ONLY_SRC_ROOT": str(library)}


def portable(architecture: str, store: Path) -> Toolchain:
    """One that builds for the old glibc. What it needs is fetched into `store`."""
    name, glibc = CONDA[architecture], ".".join(map(str, GLIBC))
    packages = [f"gcc_impl_{name}=14", f"sysroot_{name}={glibc}"]
    folder = conda(store / f"glibc-{glibc}-{architecture}", *packages)
    own, target = f"{architecture}-conda-linux-gnu", f"{architecture}-unknown-linux-gnu"
    tools, variable = f"{folder}/bin/{own}", target.replace("-", "_")
    # Cargo's own setting for a linker would also apply to build scripts, which run on this system.
    flags = [*os.environ.get("RUSTFLAGS", "").split(), f"-Clinker={tools}-gcc"]
    environment = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}
    environment |= {f"CC_{variable}": f"{tools}-gcc", f"AR_{variable}": f"{tools}-ar"}
    toolchain = Toolchain(target, ["--target", target], environment, f"{tools}-strip")
    if architecture != platform.machine():
        qemu = shutil.which(f"qemu-{architecture}-static") or shutil.which(f"qemu-{architecture}")
        if not qemu:
            sys.exit(f"error: qemu-{architecture} is needed, since the command writes its manual")
        libgcc = Path(output(f"{tools}-gcc", "-print-file-name=libgcc_s.so.1"))
        toolchain.launcher = [qemu, "-L", f"{folder / own}/sysroot"]
        toolchain.launcher += ["-E", f"LD_LIBRARY_PATH={libgcc.parent}"]
    add_standard_library(toolchain, target, store)
    return toolchain


def versions_needed(binary: Path) -> set[str]:
    listing = output("env", "LC_ALL=C", "readelf", "--wide", "--version-info", binary)
    return set(re.findall(r"Name: (\S+) +Flags:", listing))


def too_new(binary: Path) -> list[str]:
    """What the binary needs and a system with the old glibc lacks."""
    lacking = []
    for version in versions_needed(binary):
        library, _, number = version.partition("_")
        # A version that is no number, such as GLIBC_ABI_DT_RELR, stands for a loader's new feature.
        parts = tuple(int(part) if part.isdigit() else sys.maxsize for part in number.split("."))
        if parts > NEWEST.get(library, ()):
            lacking.append(version)
    # A shared library links without a function that glibc lacks, and leaves it with no version.
    symbols = output("env", "LC_ALL=C", "readelf", "--wide", "--dyn-syms", binary)
    return sorted(lacking + re.findall(r" GLOBAL .* UND ([^@\s]+)$", symbols, re.MULTILINE))


def check(binaries: list[Path]) -> None:
    for binary in binaries:
        if lacking := too_new(binary):
            glibc = ".".join(map(str, GLIBC))
            sys.exit(f"error: {binary} needs more than glibc {glibc} has: {', '.join(lacking)}")
