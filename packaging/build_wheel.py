#!/usr/bin/env python3
"""Makes the Python wheel from a release's tarball, and prints its path.

Without a tarball it first has build.py make one. Needs binutils and the `wheel` package.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build import ROOT, output, put
from toolchain import versions_needed

LIBRARY = "liboutboard.so"
METADATA = """\
Metadata-Version: 2.1
Name: outboard
Version: {version}
Summary: Outboard's heap as the GPU allocator of PyTorch and CuPy
License: MIT OR Apache-2.0
Requires-Python: >=3.10
Description-Content-Type: text/markdown

{manual}"""
WHEEL = (
    "Wheel-Version: 1.0\nGenerator: outboard\nRoot-Is-Purelib: false\nTag: py3-none-{platform}\n"
)


def add_library(package: Path, links: Path) -> str:
    """Copies the library from its folder of links. Returns the platform that it needs."""
    library = Path(shutil.copyfile(links / LIBRARY, package / LIBRARY))
    names = sorted(link.name for link in links.iterdir() if link.samefile(links / LIBRARY))
    put(package / "names.txt", "\n".join(names) + "\n")
    is_arm = "AArch64" in output("readelf", "--file-header", library)
    machine = "aarch64" if is_arm else "x86_64"
    linker = shutil.which(f"{machine}-linux-gnu-ld") or "ld"
    # See `_take_names` in the package. An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
    options = [
        "-shared",
        "-z",
        "noexecstack",
        "--disable-new-dtags",
        "-rpath=$ORIGIN",
        f"-L{links}",
    ]
    output(linker, *options, *(f"-l:{name}" for name in names), "-o", package / "names.so")
    needs = " ".join(versions_needed(library))
    glibc = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs))
    return f"manylinux_2_{glibc}_{machine}"


def make_wheel(links: Path, licences: list[Path], out: Path) -> Path:
    version = re.findall(r'^version = "(.+)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as work:
        package, about = Path(work, "outboard"), Path(work, f"outboard-{version}.dist-info")
        sources = ROOT / "hosted/python/outboard"
        shutil.copytree(sources, package, ignore=shutil.ignore_patterns("__pycache__"))
        platform = add_library(package, links)
        manual = (ROOT / "docs/python.md").read_text()
        put(about / "METADATA", METADATA.format(version=version, manual=manual))
        put(about / "WHEEL", WHEEL.format(platform=platform))
        for licence in licences:
            shutil.copy(licence, about)
        out.mkdir(parents=True, exist_ok=True)
        output(sys.executable, "-m", "wheel", "pack", "--dest-dir", out, work)
    return out / f"outboard-{version}-py3-none-{platform}.whl"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=ROOT / "target/dist", help="where it goes")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--tarball", type=Path, help="one that build.py has made")
    source.add_argument("--command", type=Path, help="for tests: take this `outboard`'s library")
    options = parser.parse_args()
    out = options.out.resolve()
    if options.command:
        links = Path(output(options.command.resolve(), "lib-dir").rstrip("\n"))
        print(make_wheel(links, list(ROOT.glob("LICENSE-*")), out))
        return
    tarball = options.tarball or output(ROOT / "packaging/build.py", "--out", out).splitlines()[0]
    with tempfile.TemporaryDirectory() as work:
        output("tar", "--strip-components=1", "-C", work, "-xf", Path(tarball).resolve())
        licences = [Path(work, "share/doc/outboard/copyright")]
        print(make_wheel(Path(work, "lib/outboard"), licences, out))


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
