#!/usr/bin/env python3
"""Tests `outboard record` and `outboard replay` as a user meets them.

A toolchain is as for tests/programs.py: the words `gpu`, `gcc` and `22` in its name pick the tests.
"""

import argparse
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
OUR_FAILURE = 125


@dataclass
class Bench:
    outboard: Path
    program: Path
    work: Path
    on_gpu: bool

    def run(self, *words: str | Path, status: int | None = 0, **settings: str) -> str:
        """Returns all that was printed. A status of None is any but 0."""
        done = subprocess.run(
            [self.outboard, *words],
            cwd=self.work,
            env={**os.environ, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=120,
            check=False,
        )
        output = done.stdout.decode(errors="replace")
        is_right = done.returncode != 0 if status is None else done.returncode == status
        assert is_right, f"{words} ended with {done.returncode}:\n{output}"
        assert "\x1b" not in output, f"colour went to a pipe:\n{output}"
        return output

    def record(self, group: str, *flags: str, status: int | None = 0, **settings: str) -> str:
        words = ["record", "--out", "out", *flags, "--", self.program, group]
        return self.run(*map(str, words), status=status, **settings)

    def recordings(self) -> list[str]:
        """Everything in the folder, without what numbers the regions."""
        return sorted(re.sub(r"-[^.]*", "", path.name) for path in (self.work / "out").iterdir())

    def only(self, kernel: str) -> Path:
        (path,) = (self.work / "out").glob(f"{kernel}-*")
        return path


def says(output: str, *patterns: str) -> None:
    for pattern in patterns:
        assert re.search(pattern, output), f"did not say {pattern!r}:\n{output}"


Test = Callable[[Bench], None]
TESTS: list[tuple[Test, tuple[str, ...]]] = []


def test(*devices: str) -> Callable[[Test], Test]:
    def add(function: Test) -> Test:
        TESTS.append((function, devices))
        return function

    return add


@test("cpu", "gpu", "gcc")
def pointers_variables_and_functions_replay(bench: Bench) -> None:
    output = bench.record("linked")
    assert bench.recordings() == ["walk", "weave"] and "warning" not in output, output
    says(bench.run("replay", "out"), "2 recordings: 2 matched", r"time +\S+ .s, the median of 5")


@test("cpu", "gpu")
def sections_reductions_and_all_kinds_of_memory_replay_in_any_shape(bench: Bench) -> None:
    bench.record("memory")
    says(bench.run("replay", "out", "--repeat", "1"), "3 recordings: 3 matched")
    # Of its 12 MB, zeros and what did not change take no room.
    assert sum(file.stat().st_size for file in bench.only("reduce").iterdir()) < 2 << 20
    teams, threads = ("5000", "64") if bench.on_gpu else ("3", "2")
    changed = bench.run("replay", bench.only("reduce"), "--teams", teams, "--threads", threads)
    says(changed, f"teams {teams}, threads {threads}", "matches")


@test("cpu", "gpu")
def another_shape_reaches_the_kernel_and_its_difference_is_named(bench: Bench) -> None:
    output = bench.record("shape", OMP_NUM_TEAMS="2", OMP_TEAMS_THREAD_LIMIT="1")
    says(output, "2 teams of 1 threads")
    if not bench.on_gpu:
        says(bench.run("replay", "out", OMP_NUM_TEAMS="1"), "setting +OMP_NUM_TEAMS=2", "matches")
    threads = 96 if bench.on_gpu else 5
    says(
        bench.run("replay", "out", "--teams", "7", "--threads", str(threads), status=1),
        "differs in 2 of",
        r"teams: 1 of 4 bytes, the first at offset 0 \(0x02 recorded, 0x07 now",
        rf"threads: 1 of 4 bytes.*0x01 recorded, {threads:#04x} now",
    )


@test("cpu", "gpu")
def a_kernel_that_crashes_is_recorded_and_crashes_again(bench: Bench) -> None:
    bench.record("crash", status=None)
    assert [file.name for file in bench.only("crash").iterdir()] == ["input"]
    how = "the kernel failed: .*illegal" if bench.on_gpu else "ended the process.*SIGSEGV"
    says(bench.run("replay", "out", status=1), how)
    says(bench.run("replay", "out", "--list"), "none was recorded")


@test("cpu", "gpu")
def other_threads_leave_no_mark_on_a_recording(bench: Bench) -> None:
    # With no pool, each free gives memory back to the driver.
    bench.record("crowd", "--kernel", "calm", LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD="0")
    says(bench.run("replay", "out", "--repeat", "0"), "matches", "for the first run")


@test("gpu")
def memory_from_cuda_itself_replays(bench: Bench) -> None:
    bench.record("foreign")
    says(bench.run("replay", "out"), r"memory +5\.0 MiB", "matches")


@test("gcc")
def the_stacks_of_gccs_kernels_take_no_room_and_grow_with_the_shape(bench: Bench) -> None:
    bench.record("reduce")
    assert sum(file.stat().st_size for file in bench.only("reduce").iterdir()) < 2 << 20
    says(bench.run("replay", "out", "--teams", "1500", "--threads", "32,8"), "matches")
    says(bench.run("replay", "out", "--threads", "64", status=2), "needs 2 numbers")


@test("gcc")
def an_openacc_kernel_replays(bench: Bench) -> None:
    bench.run("record", "--out", "out", bench.program.with_name("acc"), ACC_DEVICE_TYPE="nvidia")
    says(bench.run("replay", "out"), r"kernel +gangs\._omp_fn\.0", "matches")


@test("cpu-22", "gpu-22")
def a_kernel_of_liboffload_replays(bench: Bench) -> None:
    program, image = map(bench.program.with_name, ["ol", "ol.image"])
    drivers = "cuda" if bench.on_gpu else "cpu"
    bench.run("record", "--out", "out", "--launch", "2", program, image, OUTBOARD_DRIVERS=drivers)
    says(bench.run("replay", "out"), "kernel +scale, launch 2", "variables: [1-9]", "matches")


@test("cpu-22", "gpu-22")
def a_kernel_of_outboard_h_replays(bench: Bench) -> None:
    bench.run("record", "--out", "out", "--launch", "2", bench.program.with_name("capi"))
    says(bench.run("replay", "out"), "kernel +scale, launch 2", "variables: [1-9]", "matches")


@test("cpu-22")
def a_bitcode_image_replays_with_the_programs_libraries(bench: Bench) -> None:
    words = ["record", "--out", "out", str(bench.program.with_name("bitcode")), "reduce"]
    bench.run(*words, OUTBOARD_JIT_CACHE="off")
    says(bench.run("replay", "out"), "matches")


@test("cpu")
def a_region_in_the_constructor_of_a_library_is_recorded(bench: Bench) -> None:
    library = str(bench.program.with_name("constructor.so"))
    bench.record("library", LIBRARY=library)
    says(bench.run("replay", "out"), "kernel +on_load", "matches")


@test("gpu-22")
def a_kernel_of_a_rust_program_replays(bench: Bench) -> None:
    bench.run("record", "--out", "out", "--launch", "70", bench.outboard, "demo")
    says(bench.run("replay", "out", "--teams", "8,510", "--threads", "64"), "diffuse", "matches")


@test("cpu")
def a_kernel_and_a_launch_can_be_chosen(bench: Bench) -> None:
    says(bench.record("steps", "--kernel", "step", "--launch", "2"), "step 3")
    assert bench.recordings() == ["step"]
    output = bench.run("replay", "out", "--repeat", "2")
    says(output, r"kernel +step:\d+, launch 2", "matches")
    assert re.findall(r"step (\d)", output) == ["2"] * 3, output


@test("cpu")
def recording_nothing_is_an_error_that_lists_the_kernels(bench: Bench) -> None:
    output = bench.record("steps", "--kernel", "ste", status=OUR_FAILURE)
    says(output, 'no launch 1 of a kernel named "ste"', r"step:\d+ \(launches: 3\)", "step2:")
    says(bench.record("steps", "--launch", "4", status=OUR_FAILURE), "no launch 4 of any kernel")
    says(bench.record("no such group", status=3), "no kernel was seen")
    says(bench.run("replay", "out", status=2), "there is no recording in out")
    says(bench.run("replay", "absent", status=2), "cannot list absent")


@test("cpu")
def ranks_and_later_runs_get_folders_of_their_own(bench: Bench) -> None:
    rank = f"OMPI_COMM_WORLD_RANK=$rank {shlex.quote(str(bench.program))} steps"
    job = f"for rank in 0 1 1; do {rank} & done; wait"
    bench.run("record", "--out", "out", "--kernel", "step2", "--", "sh", "-c", job)
    assert bench.recordings() == ["step2.rank0", "step2.rank1", "step2.rank1.2"]
    says(bench.run("replay", "out", "--repeat", "0"), "3 matched")


@test("cpu")
def host_memory_is_said_to_be_missing(bench: Bench) -> None:
    says(bench.record("host"), "warning: .*host memory, which is not recorded")
    says(bench.run("replay", "out", "--list"), "note .*host memory")


@test("cpu")
def a_failed_write_leaves_nothing_and_spares_the_program(bench: Bench) -> None:
    job = f"trap '' XFSZ; ulimit -f 200; {shlex.quote(str(bench.program))} memory && echo fine"
    words = ["record", "--out", "out", "--kernel", "reduce", "--", "sh", "-c", job]
    says(bench.run(*words, status=OUR_FAILURE), "cannot record reduce:.*too large", "fine")
    assert bench.recordings() == []
    (bench.work / "file").touch()
    says(bench.run("record", "--out", "file/out", "true", status=OUR_FAILURE), "cannot record in")


def frames(data: bytes) -> list[tuple[int, bytes]]:
    """Reads a file by docs/recording.md, and by nothing else."""
    assert data[:12] == b"\x89OBREC\r\n" + struct.pack("<I", 1)
    chain, at, found = zlib.crc32(data[:12]), 16, []
    assert data[12:16] == struct.pack("<I", chain)
    while at < len(data):
        kind, length, checksum, link = struct.unpack_from("<4I", data, at)
        body, chain = data[at + 16 : at + 16 + length], zlib.crc32(data[at : at + 12], chain)
        assert (checksum, link) == (zlib.crc32(body), chain)
        found.append((kind, body))
        at += 16 + length
    assert found[-1] == (0, b"")
    return found


def file_of(found: list[tuple[int, bytes]], version: int = 1) -> bytes:
    heads = b"\x89OBREC\r\n" + struct.pack("<I", version)
    data = heads + struct.pack("<I", zlib.crc32(heads))
    for kind, body in found:
        heads += struct.pack("<3I", kind, len(body), zlib.crc32(body))
        data += heads[-12:] + struct.pack("<I", zlib.crc32(heads)) + body
    return data


@test("cpu")
def addresses_that_no_process_can_have_are_named_once(bench: Bench) -> None:
    *found, end = frames((HERE / "version-1" / "input").read_bytes())
    region = 3, struct.pack("<QQII", 1 << 62, 8, 0, 0)
    (bench.work / "input").write_bytes(file_of([*found, region, end]))
    output = bench.run("replay", ".", status=2)
    assert output.count("\n") == 1, output
    says(output, "cannot have the recorded .* at 0x4000000000000000: mmap")


@test("cpu")
def version_1_still_replays_and_is_as_the_manual_says(bench: Bench) -> None:
    says(bench.run("replay", HERE / "version-1"), r"kernel +walk:\d+, launch 1", "matches")
    bench.record("linked")
    for folder in [HERE / "version-1", bench.only("walk")]:
        before, after = (folder / "input").read_bytes(), (folder / "output").read_bytes()
        (_, launch), (_, image), *rest = frames(before)
        assert launch[72:79] == b"\x03\0\0\0cpu" and image.startswith(b"\x7fELF")
        regions = {body[24:]: struct.unpack_from("<QQI", body) for kind, body in rest if kind == 3}
        assert regions[b"table"][1:] == (256, 5)
        assert frames(after)[0] == (8, before[-4:])


@test("cpu")
def a_bad_recording_is_refused_with_the_reason(bench: Bench) -> None:
    def flipped(data: bytes) -> bytes:
        return data[:-30] + bytes([data[-30] ^ 1]) + data[-29:]

    harms: list[tuple[str, Callable[[bytes], bytes], str]] = [
        ("input", flipped, "input: it is damaged"),
        ("output", flipped, "output: it is damaged"),
        ("input", lambda data: data[:-16], "input: it is truncated"),
        ("output", lambda data: b"", "output: it is truncated"),
        ("input", lambda data: data + b"\0", "input: it is oversized"),
        ("input", lambda data: b"hello", "not part of a recording"),
        ("input", lambda data: file_of(frames(data), 2), "format version 2, and this release"),
    ]
    for number, (name, harm, _) in enumerate(harms):
        file = shutil.copytree(HERE / "version-1", bench.work / "out" / str(number)) / name
        file.write_bytes(harm(file.read_bytes()))
    shutil.copytree(HERE / "version-1", bench.work / "out" / "sound")
    output = bench.run("replay", "out", status=2)
    says(output, *(f"out/{number}: .*{reason}" for number, (_, _, reason) in enumerate(harms)))
    says(output, "8 recordings: 1 matched, 0 did not, 7 could not")
    says(bench.run("replay", "out/sound", status=2, OUTBOARD_CPU_MEMORY="1M"), "oversized for Host")
    says(bench.run("replay", "out/sound", status=2, OUTBOARD_DRIVERS="cuda"), "has no device")
    (bench.work / "out/sound/output").unlink()
    says(bench.run("replay", "out/sound", status=2), "none was recorded", "median")


def build(compiler: list[str], kinds: set[str], folder: Path, outboard: Path) -> None:
    def run(output: str, *command: str) -> None:
        subprocess.run([*command, "-O1", "-o", folder / output], cwd=HERE, check=True)

    folder.mkdir(parents=True, exist_ok=True)
    if "gcc" in kinds:
        # A ptxas on the path would refuse GCC's old architectures.
        flags = ["-foffload=nvptx-none", "-foffload-options=-Wa,--no-verify -latomic", "-no-pie"]
        run("kernels", *compiler, *flags, "-fopenmp", "kernels.c")
        run("acc", *compiler, *flags, "-fopenacc", "acc.c")
        return
    openmp = [*compiler, "-fopenmp", "-fopenmp-version=51"]
    run("kernels", *openmp, "-gline-tables-only", "kernels.c")
    if "cpu" in kinds:
        run("constructor.so", *openmp, "-shared", "-fPIC", "constructor.c")
    if "cpu-22" in kinds:
        jit = ["-fopenmp-target-jit", "-Wl,--device-compiler=-fuse-ld=lld"]
        run("bitcode", *openmp, *jit, "kernels.c")
    if kinds & {"cpu-22", "gpu-22"}:
        ptx = ["--target=nvptx64-nvidia-cuda", "-march=sm_70", "--cuda-feature=+ptx70", "-S"]
        target = ptx if "gpu" in kinds else ["-shared", "-fPIC"]
        run("ol.image", "clang-22", "ol_kernel.c", *target)
        llvm = "/usr/lib/llvm-22"
        run("ol", "clang-22", f"-I{llvm}/include", f"-L{llvm}/lib", "ol.c", "-lLLVMOffload")
        ours = subprocess.check_output([outboard, "lib-dir"], text=True).rstrip("\n")
        run("capi.image", "clang-22", "ol_kernel.c", *target)
        run("capi", "clang-22", f"-L{ours}", "capi.c", "-loutboard")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only tests whose names contain one of these")
    parser.add_argument("--toolchain", action="append", required=True, metavar="NAME[=COMMAND]")
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--out", type=Path, default=ROOT / "target/record")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()

    tally: Counter[str] = Counter()
    for toolchain in options.toolchain:
        name, _, compiler = toolchain.partition("=")
        program = options.out.resolve() / name / "kernels"
        words = name.split("-")
        device = "gcc" if "gcc" in words else "gpu" if "gpu" in words else "cpu"
        kinds = {device, f"{device}-22" if "22" in words else device}
        if compiler:
            build(shlex.split(compiler), kinds, program.parent, options.outboard)
        for function, devices in [] if options.build_only else TESTS:
            is_wanted = any(part in function.__name__ for part in options.names or [""])
            if kinds.isdisjoint(devices) or not is_wanted:
                continue
            with tempfile.TemporaryDirectory() as work:
                try:
                    outboard = options.outboard.resolve()
                    function(Bench(outboard, program, Path(work), on_gpu=device != "cpu"))
                    verdict, detail = "passed", ""
                except (AssertionError, OSError, ValueError, subprocess.TimeoutExpired) as error:
                    verdict, detail = "failed", f"\n{type(error).__name__}: {error}"
            print(f"{verdict:7} {name}/{function.__name__}{detail}", flush=True)
            tally[verdict] += 1
    print(f"{tally['passed']} passed, {tally['failed']} failed")
    return 1 if tally["failed"] or not (tally or options.build_only) else 0


if __name__ == "__main__":
    sys.exit(main())
