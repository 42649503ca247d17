#!/usr/bin/env python3
"""Builds Outboard, and makes a tarball and a Debian package of it. Prints their paths.

They run on glibc 2.28 or later. Needs binutils, tar, micromamba and dpkg-deb, and qemu-user for
another architecture than this machine's. Without dpkg-deb it makes only the tarball.
"""

import argparse
import gzip
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import toolchain
from toolchain import Toolchain

ROOT = Path(__file__).resolve().parent.parent
SUMMARY = "GPU offload runtime for unchanged OpenMP and OpenACC programs"
# What `outboard check` preloads.
MALLOC = "liboutboard_malloc.so"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/outboard",
    "fish": "share/fish/vendor_completions.d/outboard.fish",
    "zsh": "share/zsh/site-functions/_outboard",
}
TEMPLATES = {
    "outboard.pc": "lib/pkgconfig",
    "outboard-config.cmake": "lib/cmake/outboard",
    "outboard-config-version.cmake": "lib/cmake/outboard",
}
Crate = dict[str, Any]


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def linked_crates(crates: list[Crate], target: str) -> list[Crate]:
    """Other people's crates that are part of the command or the library."""
    options = ["--edges=normal,no-proc-macro", "--prefix=none", f"--target={target}"]
    tree = output("cargo", "tree", "--locked", *options)
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    return [each for each in crates if each["source"] and (each["name"], each["version"]) in linked]


def notices(crates: list[Crate]) -> str:
    """Our licences and those of the linked crates, each text once."""
    users = {(ROOT / name).read_text(): ["Outboard"] for name in ("LICENSE-MIT", "LICENSE-APACHE")}
    lines = ["Outboard is licensed under MIT OR Apache-2.0.", ""]
    lines += ["It contains Rust's standard library (MIT OR Apache-2.0) and these crates:", ""]
    for crate in crates:
        lines.append(f"  {crate['name']} {crate['version']} ({crate['license']})")
        for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if file.is_file() and re.match("LICEN[SC]E|COPYING|NOTICE", file.name, re.IGNORECASE):
                users.setdefault(file.read_text(errors="replace"), []).append(crate["name"])
    for text, names in users.items():
        lines += ["", f"==== {', '.join(names)}", "", text.strip("\n")]
    return "\n".join(lines) + "\n"


def stage(prefix: Path, tools: Toolchain, built: Path, version: str, licences: str) -> None:
    command, pages = prefix / "bin/outboard", prefix / "share/man/man1"
    # A folder that the loader does not search, so that only programs that ask for Outboard get it.
    library = prefix / "lib/outboard/liboutboard.so"
    for binary, mode in ((command, 0o755), (library, 0o644), (library.with_name(MALLOC), 0o644)):
        binary.parent.mkdir(parents=True, exist_ok=True)
        output(tools.strip, "-o", binary, built / binary.name)
        binary.chmod(mode)
    # Asked for its folder, the command makes the links that are missing there.
    if not library.parent.samefile(output(*tools.launcher, command, "lib-dir").rstrip("\n")):
        sys.exit(f"{built / command.name} does not use the packaged library")

    pages.mkdir(parents=True)
    output(*tools.launcher, command, "man-pages", pages)
    for page in list(pages.iterdir()):
        page.with_suffix(".1.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    for shell, path in COMPLETIONS.items():
        put(prefix / path, output(*tools.launcher, command, "completions", shell))

    for name, folder in TEMPLATES.items():
        template = (ROOT / "packaging" / name).read_text()
        filled = template.replace("@VERSION@", version).replace("@DESCRIPTION@", SUMMARY)
        put(prefix / folder / name, filled)
    for header in ROOT.glob("include/*.h"):
        put(prefix / header.relative_to(ROOT), header.read_text())
    manual = prefix / "share/doc/outboard"
    (manual / "docs").mkdir(parents=True)
    for page in [*ROOT.glob("*.md"), *ROOT.glob("LICENSE-*"), *ROOT.glob("docs/*.*")]:
        shutil.copyfile(page, manual / page.relative_to(ROOT))
    put(manual / "copyright", licences)


def make_tarball(prefix: Path, path: Path) -> None:
    options = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]
    if date := os.environ.get("SOURCE_DATE_EPOCH"):
        options.append(f"--mtime=@{date}")
    output("tar", *options, "-C", prefix.parent, "-czf", path, prefix.name)


def make_deb(prefix: Path, path: Path, version: str, architecture: str, maintainer: str) -> None:
    """Uses up the tree."""
    root = prefix.with_name("deb")
    root.mkdir()
    usr = prefix.rename(root / "usr")
    (usr / "share/zsh/site-functions").rename(usr / "share/zsh/vendor-completions")
    files = sorted(file for file in usr.rglob("*") if file.is_file() and not file.is_symlink())
    libraries = [usr / "lib/outboard" / name for name in ("liboutboard.so", MALLOC)]
    binaries = [usr / "bin/outboard", *libraries]
    needs = " ".join(version for each in binaries for version in toolchain.versions_needed(each))
    glibc = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs))
    control = f"""\
Package: outboard
Version: {version}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {sum(file.stat().st_size // 1024 + 1 for file in files)}
Depends: libc6 (>= 2.{glibc}), libgcc-s1 | libgcc1
Section: devel
Priority: optional
Description: {SUMMARY}
 Outboard owns device memory, moves data and launches kernels, in place of the
 offload runtimes of LLVM and GCC. Those stay as they are: a program uses
 Outboard only when it is started with "outboard run", or linked with it.
"""
    put(root / "DEBIAN/control", control)
    sums = {file.relative_to(root): hashlib.md5(file.read_bytes()).hexdigest() for file in files}
    put(root / "DEBIAN/md5sums", "".join(f"{sum}  {file}\n" for file, sum in sums.items()))
    output("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="where they go, if not in target/dist")
    parser.add_argument("--maintainer", default="The Outboard project", help="of the .deb")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--architecture", choices=toolchain.CONDA, help="if not this machine's")
    which.add_argument(
        "--system-glibc", action="store_true", help="link with this system's glibc, and need it"
    )
    parser.add_argument("--debug", action="store_true", help="package a debug build")
    options = parser.parse_args()
    architecture = options.architecture or platform.machine()
    if architecture not in toolchain.CONDA:
        sys.exit(f"error: Outboard runs on {' and '.join(toolchain.CONDA)}, not on {architecture}")

    triple = f"{architecture}-unknown-linux-gnu"
    query = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={triple}"]
    workspace = json.loads(output(*query))
    crates, target = workspace["packages"], Path(workspace["target_directory"])
    version = next(crate["version"] for crate in crates if crate["name"] == "outboard-cli")
    out = (options.out or target / "dist").resolve()
    out.mkdir(parents=True, exist_ok=True)

    store = Path(os.environ.get("TOOLCHAINS_DIR") or target / "toolchains").resolve()
    tools = Toolchain() if options.system_glibc else toolchain.portable(architecture, store)
    build = ["cargo", "build", "--locked", *tools.cargo_flags]
    build += [] if options.debug else ["--release"]
    subprocess.run(build, cwd=ROOT, env=os.environ | tools.environment, check=True)
    built = target / (tools.target or "") / ("debug" if options.debug else "release")
    if not options.system_glibc:
        toolchain.check([built / "outboard", built / "liboutboard.so", built / MALLOC])

    os.umask(0o022)
    # Beside the results, so that each appears whole, by a rename.
    with tempfile.TemporaryDirectory(dir=out) as work:
        prefix = Path(work, f"outboard-{version}-{architecture}-linux")
        stage(prefix, tools, built, version, notices(linked_crates(crates, triple)))
        made = [Path(f"{prefix}.tar.gz")]
        make_tarball(prefix, made[0])
        if shutil.which("dpkg-deb"):
            debian = toolchain.DEBIAN[architecture]
            made.append(Path(work, f"outboard_{version}_{debian}.deb"))
            make_deb(prefix, made[1], version, debian, options.maintainer)
        else:
            print("skipped: the .deb, because dpkg-deb is not installed", file=sys.stderr)
        for path in made:
            print(path.replace(out / path.name))


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
