#!/usr/bin/env python3
"""Tests `outboard profile` on the programs in this folder."""

import argparse
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
Json = dict[str, Any]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="only tests whose names contain one of these")
parser.add_argument("--cc", help="clang with its offload flags; without it, what was built is run")
parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
parser.add_argument("--out", type=Path, default=ROOT / "target/profile-tests")
parser.add_argument("--build-only", action="store_true")
parser.add_argument("--regions", type=int, default=1_000_000, help="of the longer run for memory")
OPTIONS = parser.parse_args()
OUT: Path = OPTIONS.out.resolve()
OUTBOARD = str(OPTIONS.outboard.resolve())

MOCK_NVTX = HERE / "mock_nvtx.c"
SOURCES = sorted({*HERE.glob("*.c"), *HERE.glob("*.cpp")} - {MOCK_NVTX})
BUILDS = [(source.stem, source, ["-gline-tables-only"]) for source in SOURCES] + [
    ("heat_tuned", HERE / "heat.c", ["-gline-tables-only", "-DTUNED"]),
    ("lines_plain", HERE / "lines.c", []),
    ("mock_nvtx.so", MOCK_NVTX, ["-shared", "-fPIC", "-fno-openmp", "-w"]),
]


class Skipped(Exception):
    """A test lacks something that it needs."""


def compile_to(output: Path, source: Path, flags: list[str]) -> None:
    mode = ["--driver-mode=g++"] if source.suffix == ".cpp" else []
    compiler = shlex.split(OPTIONS.cc)
    if "-fno-openmp" in flags:
        compiler = [word for word in compiler if not re.match("-fopenmp|--offload", word)]
    command = [*compiler, *mode, "-O1", "-fopenmp", "-fopenmp-version=51", *flags]
    subprocess.run([*command, source.name, "-o", str(output)], cwd=source.parent, check=True)


def build(name: str, source: Path, flags: list[str]) -> None:
    changed = max(path.stat().st_mtime for path in (source, HERE / "twin.h"))
    if not (OUT / name).exists() or (OUT / name).stat().st_mtime <= changed:
        compile_to(OUT / name, source, flags)


def outboard(*words: str | Path, **settings: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "OMP_TARGET_OFFLOAD": "mandatory", **settings}
    command = [OUTBOARD, *map(str, words)]
    return subprocess.run(
        command, env=environment, cwd=OUT, capture_output=True, text=True, timeout=500, check=False
    )


def profile(name: str, *arguments: str, flags: tuple[str, ...] = (), **settings: str) -> Json:
    done = outboard("profile", "--json", *flags, "--", OUT / name, *arguments, **settings)
    assert done.returncode == 0, done.stderr
    [process] = json.loads(done.stdout)["processes"]
    return dict(process)


def marks(source: str, key: str) -> list[tuple[int, list[str]]]:
    lines = enumerate((HERE / source).read_text().splitlines(), 1)
    return [
        (at, line.split(f"// {key}: ")[1].split()) for at, line in lines if f"// {key}: " in line
    ]


def marked_lines(process: Json, source: str) -> dict[str, Json]:
    lines = {line["place"]: line for line in process["lines"]}
    return {name: lines[f"{source}:{at}"] for at, [name] in marks(source, "line")}


def events_of(trace: Path) -> list[Json]:
    """Its events, once it is known that the slices of each named track nest."""
    events: list[Json] = json.loads(trace.read_text())["traceEvents"]
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    open_until: dict[tuple[int, int], list[int]] = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        track, start = (event["pid"], event["tid"]), round(event["ts"] * 1000)
        end = start + round(event["dur"] * 1000)
        outer = [until for until in open_until[track] if until > start]
        assert track in named and all(end <= until for until in outer), event
        open_until[track] = [*outer, end]
    return events


def fault_is_found_and_its_twin_is_clean(source: Path, _: Path) -> None:
    expected = {(at, *words) for at, words in marks(source.name, "finds")}
    waste = profile(source.stem)["waste"]
    found = {(one["line"], one["kind"], one["variable"] or "-", str(one["count"])) for one in waste}
    assert found == expected, waste
    assert all(one["lost_ns"] > 0 and one["fix"] and one["file"] == source.name for one in waste), (
        waste
    )
    assert (lost := [one["lost_ns"] for one in waste]) == sorted(lost, reverse=True)
    assert (waste := profile(source.stem, "twin")["waste"]) == [], waste


def needed_copies_are_not_called_waste(_: Path) -> None:
    assert (waste := profile("needed")["waste"]) == [], waste


def the_advice_in_the_manual_removes_the_waste(_: Path) -> None:
    before, after = (
        outboard("profile", "--all", "--", OUT / name, "6") for name in ("heat", "heat_tuned")
    )
    assert before.stdout == after.stdout != "" and "No waste found" in after.stderr, after.stderr
    assert (
        "heat.c:8: rate[0:CELLS] is uploaded again, unchanged (5 times, 80.0 MiB)" in before.stderr
    ), before.stderr
    # The two plates swap roles, so each is only read in one step and written in the next.
    assert "next[0:CELLS] is uploaded again, unchanged (5 times" in before.stderr, before.stderr
    assert re.search(r"heat.c:20 +target data +1 +- +\S+ \S+ +48.0 MiB +16.0 MiB", after.stderr), (
        after.stderr
    )
    for clause in "to: rate", "tofrom: heat", "tofrom: next":
        assert (
            f"fix: map it once, with `target data map({clause}[0:CELLS])` around all its uses\n"
            in before.stderr
        )


def every_suggested_clause_compiles(work: Path) -> None:
    if not OPTIONS.cc:
        raise Skipped("there is no compiler")
    waste = profile("clauses")["waste"]
    clauses = {one["line"]: re.findall(r"`([^`]*map\(.*?)`", one["fix"]) for one in waste}
    kinds = {at: re.findall(r"map\((\w+):", " ".join(found)) for at, found in clauses.items()}
    assert kinds == dict(marks("clauses.cpp", "suggests")) and len(waste) == len(kinds), waste
    # A fix has at most two clauses to choose from.
    for choice in 0, -1:
        lines = (HERE / "clauses.cpp").read_text().splitlines()
        for at, found in clauses.items():
            if found[choice].startswith("target data "):
                # The line before is the loop that repeats the upload.
                lines[at - 2] = f"#pragma omp {found[choice]}\n{lines[at - 2]}"
            else:
                lines[at - 1] = re.sub(r"map\([^)]*\)", found[choice], lines[at - 1], count=1)
        (work / "fixed.cpp").write_text("\n".join(lines))
        flags = [f"-I{HERE}", *(["-fsyntax-only", "-w"] if choice else [])]
        compile_to(work / "fixed", work / "fixed.cpp", flags)
        if choice == 0:
            assert (waste := profile(str(work / "fixed"))["waste"]) == [], waste


def advice_is_ranked_and_leaves_out_what_saves_little(_: Path) -> None:
    process = profile("patterns")
    places = {name: line["place"] for name, line in marked_lines(process, "patterns.c").items()}
    advice = {one["kind"]: one for one in process["advice"]}
    launches, read_backs = advice["tiny_launches"], advice["small_read_backs"]
    # On a busy machine one of the two lines may be held up for so long that its kernel is not tiny.
    assert {*launches["places"]} <= {places["left"], places["right"]}, launches
    assert launches["count"] == 5000 * len(launches["places"]), launches
    assert read_backs["count"] == 5000, read_backs
    assert read_backs["places"] == [places["read"]], read_backs
    savings, run = [one["saves_ns"] for one in process["advice"]], process["wall_ns"]
    assert savings == sorted(savings, reverse=True), advice
    assert run > savings[0] and savings[-1] >= (run - process["search_ns"]) / 100, advice
    assert [one["variable"] for one in process["waste"]] == ["spare"], process["waste"]


def all_shows_every_line(_: Path) -> None:
    brief = outboard("profile", OUT / "wide").stderr
    whole = outboard("profile", "--all", OUT / "wide").stderr
    assert " 11 more lines " in brief and "--all" in brief, brief
    assert {*re.findall(r"^  update.c:(\d+) +target update", whole, re.MULTILINE)} == {
        str(line) for line in range(1, 41)
    } and "more lines" not in whole, whole


def ranks_from_several_nodes_are_merged(work: Path) -> None:
    files, ranks = [work / f"p.rank{rank}.json" for rank in range(3)], []
    for rank, file in enumerate(files):
        words = [str(OUT / "unchanged_upload")] + ["twin"] * (rank == 2)
        done = outboard("profile", "--json", "-o", work / "p.json", *words, PMI_RANK=str(rank))
        assert done.returncode == 0, done
        whole = json.loads(file.read_text())
        ranks += whole["processes"]
        assert ranks[-1]["host"] == os.uname().nodename
        # Machines use the same process ids.
        ranks[-1].update(host=f"node{rank // 2}", pid=7)
        file.write_text(json.dumps(whole))
    whole = json.loads(outboard("profile", "--json", "--merge", *reversed(files)).stdout)
    [merged] = whole["merged"]
    assert whole["processes"] == ranks and merged["processes"] == 3
    assert merged["sum"]["wall_ns"] == sum(process["wall_ns"] for process in ranks)
    assert len(merged["sum"]["lines"]) == len(ranks[0]["lines"])
    for line in merged["sum"]["lines"]:
        parts = [it for process in ranks for it in process["lines"] if it["place"] == line["place"]]
        for key in (key for key in line if key.endswith(("calls", "_ns", "_bytes"))):
            assert line[key] == sum(part[key] for part in parts), (key, line)
        assert merged["slowest_ns"][line["place"]] == max(
            part["kernel_ns"] + part["transfer_ns"] + part["overhead_ns"] for part in parts
        )
    assert [(one["kind"], one["count"]) for one in merged["sum"]["waste"]] == [
        ("unchanged_upload", 18)
    ]
    text = outboard("profile", "--all", "--merge", *files).stdout
    assert "3 processes on 2 hosts" in text and re.search(r"rank 2 +node1 ", text), text
    assert re.search(r"target update +30 ", text) and "unchanged (18 times" in text, text

    # The last release wrote none of these members.
    newer = "host search_ns early_start_ns starts_early advice deferrable_calls to_host_ns".split()
    older = json.loads(
        files[0].read_text(), object_hook=lambda it: {k: it[k] for k in it if k not in newer}
    )
    files[0].write_text(json.dumps(older))
    assert "3 processes" in outboard("profile", "--merge", *files).stdout


def what_cannot_be_merged_is_named(work: Path) -> None:
    good, bad = work / "good.json", work / "bad.json"
    outboard("profile", "--json", "-o", good, OUT / "endings")
    text = good.read_text()
    for contents, why in (
        ("Profile of heat", "not a profile from `outboard profile --json`"),
        ('{"traceEvents": []}', "not a profile"),
        (text[:-20], "not a profile"),
        (text.replace('"wall_ns"', '"other"'), "wall_ns"),
        ('{"version": 2}', "has version 2"),
        (re.sub(r'"wall_ns": \d+', f'"wall_ns": {2**64 - 1}', text), "too large"),
        (text, "would count twice"),
    ):
        bad.write_text(contents)
        done = outboard("profile", "--merge", good, bad)
        assert (done.returncode, done.stdout) == (125, ""), done
        assert why in done.stderr and str(bad) in done.stderr, done
    assert outboard("profile", "--merge", work / "absent").returncode == 125
    assert outboard("profile", "--merge", good, "-o", good).returncode == 125
    assert outboard("profile", "--merge", good, "--", "true").returncode == 125
    assert good.read_text() == text


def calls_are_nvtx_ranges_with_their_lines(work: Path) -> None:
    library = str(OUT / "mock_nvtx.so")
    lines = {name: at for at, [name] in marks("lines.c", "line")}
    for mode in "registers", "plain":
        done = outboard("run", OUT / "lines", NVTX_INJECTION64_PATH=library, MOCK_NVTX=mode)
        assert (done.returncode, done.stderr) == (0, ""), done
        printed = done.stdout.splitlines()
        for name, construct, count in (
            ("short", "target", 500),
            ("threads", "target", 100),
            ("enter", "target enter data", 1),
            ("memcpy", "omp_target_memcpy", 1),
        ):
            title = f"{construct} lines.c:{lines[name]}"
            assert printed.count(f"Outboard: {title}") == count, (title, {*printed})
        title = f"registered target lines.c:{lines['short']}"
        assert printed.count(title) == (mode == "registers") and "Outboard: start-up" in printed
    for path, mode, why in (
        (str(work / "absent.so"), "", "absent.so"),
        ("libm.so.6", "", "InitializeInjectionNvtx2"),
        (library, "refuses", "would not start"),
        ("./.", "", ""),
    ):
        done = outboard("run", OUT / "endings", NVTX_INJECTION64_PATH=path, MOCK_NVTX=mode)
        assert (done.returncode, done.stdout) == (0, "ran\n") and why in done.stderr, done
        assert done.stderr.count("NVTX_INJECTION64_PATH is ignored") == (why != ""), done


def a_mappers_parts_are_named_for_the_variable(_: Path) -> None:
    waste = [one for one in profile("mapper")["waste"] if one["kind"] == "unchanged_upload"]
    fixes = {one["variable"]: one["fix"] for one in waste}
    assert fixes.keys() == {"data[0:len] of left", "data[0:len] of right"}, waste
    assert fixes["data[0:len] of left"].startswith("map left once, with `target data` "), waste


def lines_have_their_calls_times_and_bytes(_: Path) -> None:
    process = profile("lines", flags=("--no-waste",))
    lines, size = marked_lines(process, "lines.c"), 8 << 20
    for name, calls, each_ns in (
        ("long", 5, 2e6),
        ("short", 500, 50e3),
        ("nowait", 6, 1e6),
        ("threads", 100, 10e3),
        ("varying", 50, 0),
    ):
        line = lines[name]
        assert line["calls"] == line["kernels"][0]["launches"] == calls, line
        assert line["kernel_ns"] > 0.8 * calls * each_ns, line
    assert lines["long"]["kernels"][0]["timed_launches"] == 5
    assert 8 <= lines["short"]["kernels"][0]["timed_launches"] < 500
    # One thread ran these, so their parts cannot add up to more than the run.
    serial = [lines[name] for name in ("long", "short", "enter", "exit")]
    assert (
        sum(line[f"{part}_ns"] for line in serial for part in ("kernel", "transfer", "overhead"))
        < process["wall_ns"]
    )
    moved = {
        "short": (2000, 2000, 0),
        "varying": (0, 49 * 8 + (1 << 20), 0),
        "enter": (size, 0, 0),
        "exit": (0, size, 0),
        "memcpy": (1000, 0, 0),
        "within": (0, 0, 500),
    }
    for name, line in lines.items():
        assert tuple(
            line[f"{way}_bytes"] for way in ("to_device", "to_host", "on_device")
        ) == moved.get(name, (0, 0, 0)), line
        assert (line["transfer_ns"] > 0) == (name in moved), line
    [device] = process["devices"]
    assert (device["peak_bytes"], device["peak_place"]) == (2 * size, lines["alloc"]["place"]), (
        device
    )
    [pool] = [pool for pool in device["pools"] if pool["name"] == "device"]
    assert (
        pool["peak_reserved_bytes"] >= pool["peak_in_use_bytes"] >= 2 * size
        and pool["allocations"] >= 502
    )
    assert process["waste"] is None


def without_debug_information_functions_stand_for_files(_: Path) -> None:
    text = outboard("profile", "--", OUT / "lines_plain").stderr
    assert re.search(rf"main:{marks('lines.c', 'line')[0][0]} +target +5 ", text), text
    assert (
        re.search(r"main \(lines_plain\+0x[0-9a-f]+\) +omp_target_alloc", text)
        and "Build with -g" in text
    ), text


def the_trace_has_threads_queues_and_memory(work: Path) -> None:
    profile("lines", flags=("--trace", str(work / "asked.json")))
    done = outboard("run", "--", OUT / "lines", LIBOMPTARGET_PROFILE=str(work / "set.json"))
    assert (done.returncode, done.stderr) == (0, "")
    for events in events_of(work / "asked.json"), events_of(work / "set.json"):
        tracks = {
            event["tid"]: event["args"]["name"]
            for event in events
            if event["name"] == "thread_name"
        }
        kernels = [event for event in events if event.get("cat") == "kernel"]
        calls = [event for event in events if event["name"].startswith("target lines.c:")]
        assert len(kernels) == 661 and all(" queue " in tracks[event["tid"]] for event in kernels)
        assert len({event["tid"] for event in calls}) >= 4 and all(
            "thread" in tracks[event["tid"]] for event in calls
        )
        for call, kernel in zip(calls[:5], kernels):
            assert (
                call["ts"]
                <= kernel["ts"]
                < kernel["ts"] + kernel["dur"]
                <= call["ts"] + call["dur"]
            ), (call, kernel)
        assert (
            sum(event["name"] == "download i" and event["args"]["bytes"] == 4 for event in events)
            == 500
        )
        levels = [event["args"]["bytes"] for event in events if event["ph"] == "C"]
        assert (max(levels), levels[-1]) == (16 << 20, 0)
    assert sorted(path.name for path in work.iterdir()) == ["asked.json", "set.json"]


def a_full_trace_keeps_the_first_slices_and_the_longest(work: Path) -> None:
    process = profile(
        "lines", flags=("--trace", str(work / "t.json")), OUTBOARD_TRACE_SLICES="1000"
    )
    names = [event["name"] for event in events_of(work / "t.json") if event["ph"] in "Xi"]
    assert (
        process["trace"]["slices"] == len(names) - 1 == 1000 and process["trace"]["left_out"] > 1000
    )
    assert "download bytes[0:BYTES]" in names and any("only the longest" in name for name in names)


def names_are_demangled_and_escaped(work: Path) -> None:
    process = profile("names", flags=("--trace", str(work / "t.json")))
    names = {event["name"] for event in events_of(work / "t.json")}
    kernels = {f"{real} mesh::first<{real}>({real}*):7" for real in ("float", "double")}
    assert names >= {*kernels, r'upload values[0:sizeof ("\"\\") * 100]', "upload größe[0:N]"}, (
        names
    )
    assert {kernel["name"] for line in process["lines"] for kernel in line["kernels"]} == kernels


def memory_does_not_grow_with_the_run(work: Path) -> None:
    def peak(regions: int) -> int:
        done = outboard("profile", "--trace", work / "t.json", "--", OUT / "many", str(regions))
        assert f" {regions:,} " in done.stderr, done.stderr
        return int(done.stdout)

    short, long = peak(200_000), peak(OPTIONS.regions)
    print(f"        {short} KiB for 200,000 regions, {long} KiB for {OPTIONS.regions:,}")
    assert long - short < 6 << 10


def a_program_that_dies_keeps_its_status_and_has_a_profile(work: Path) -> None:
    endings = {
        "fail": 42,
        "fork": 0,
        "handles": 7,
        "abort": 134,
        "fatal": 134,
        "crash": 139,
        "interrupt": 130,
    }
    for ending, status in endings.items():
        done = outboard(
            "profile", "--json", "--trace", work / "t.json", "--", OUT / "endings", ending
        )
        [process] = json.loads(done.stdout)["processes"]
        assert (done.returncode, process["exited"]) == (status, status < 128), (ending, done)
        assert marked_lines(process, "endings.c")["region"][
            "calls"
        ] == 3 and done.stderr.startswith("ran\n")
        assert sum(event.get("cat") == "kernel" for event in events_of(work / "t.json")) == 3
        (work / "t.json").unlink()


def a_signal_to_the_command_reaches_the_program(_: Path) -> None:
    command = [OUTBOARD, "profile", "--", str(OUT / "endings"), "hang"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as running:
        assert running.stdout and running.stdout.readline() == "ran\n"
        running.send_signal(signal.SIGTERM)
        text = running.communicate(timeout=60)[1]
    assert running.returncode == 143 and "until it was cut short" in text, text


def a_signal_that_comes_twice_leaves_a_profile(_: Path) -> None:
    command = [OUTBOARD, "profile", "--", str(OUT / "endings"), "echo"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 143 and "until it was cut short" in done.stderr, done


def the_program_does_not_outlive_a_killed_command(work: Path) -> None:
    command = [OUTBOARD, "profile", "--", "sh", "-c", "echo ran; exec sleep 60"]
    environment = {**os.environ, "TMPDIR": str(work)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as running:
        assert running.stdout and running.stdout.readline() == "ran\n"
        running.kill()
        # The pipe stays open for as long as the program lives.
        running.communicate(timeout=30)


def the_status_is_kept_if_children_are_ignored(_: Path) -> None:
    command = ["env", "--ignore-signal=CHLD", OUTBOARD, "profile", str(OUT / "endings"), "fail"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 42 and "Profile of endings" in done.stderr, done


def tools_that_are_on_together_each_report(work: Path) -> None:
    program, trace = OUT / "endings", work / "t.json"
    tracing: list[str | Path] = ["profile", "--trace", trace, "--"]
    runs: list[tuple[list[str | Path], dict[str, str]]] = [
        (["check", "--", OUTBOARD, *tracing], {}),
        ([*tracing, OUTBOARD, "check", "--"], {}),
        (["check", "--"], {"OUTBOARD_PROFILE": "on", "LIBOMPTARGET_PROFILE": str(trace)}),
    ]
    for words, settings in runs:
        done = outboard(*words, program, **settings)
        assert done.returncode == 0 and "warning" not in done.stderr, done
        assert done.stderr.count("Profile of endings") == 1, done
        assert sum(event.get("cat") == "kernel" for event in events_of(trace)) == 3
        trace.unlink()


def files_are_not_lost_to_a_profile(work: Path) -> None:
    program, old = OUT / "endings", work / "old"
    old.write_text("kept")
    old.chmod(0o600)
    assert outboard("profile", "-o", old, "--", "false").returncode == 1
    assert outboard("profile", "-o", old, "--trace", old, "--", program).returncode == 125
    with old.open("a") as log:
        command = [OUTBOARD, "profile", "-o", "/dev/stdout", "--", str(program)]
        done = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, timeout=60, check=False)
    assert done.returncode == 125 and old.read_text() == "kept", done
    assert outboard("profile", "-o", old, "--", program).returncode == 0
    assert "Profile of endings" in old.read_text() and old.stat().st_mode & 0o777 == 0o600
    link, new = work / "link", work / "new"
    link.symlink_to(new.name)
    assert outboard("profile", "-o", link, "--trace", new, "--", program).returncode == 125
    assert outboard("profile", "-o", link, "--", program).returncode == 0
    assert link.is_symlink() and "Profile of endings" in new.read_text()


def processes_and_ranks_are_kept_apart(work: Path) -> None:
    script = 'PMI_RANK=1 "$0" && PMI_RANK=0 "$0"'
    files: list[str | Path] = ["--trace", work / "all.json", "-o", work / "report.json"]
    done = outboard("profile", "--json", *files, "--", "sh", "-c", script, OUT / "endings")
    processes = json.loads((work / "report.json").read_text())["processes"]
    assert done.stdout == "ran\nran\n" and [process["rank"] for process in processes] == [0, 1]
    assert {event["pid"] for event in events_of(work / "all.json")} == {
        process["pid"] for process in processes
    }
    outboard(
        "run",
        "--",
        "sh",
        "-c",
        script,
        OUT / "endings",
        LIBOMPTARGET_PROFILE=str(work / "own.json"),
    )
    assert events_of(work / "own.rank0.json") != events_of(work / "own.rank1.json")


def bad_input_is_named_before_the_program_runs(work: Path) -> None:
    for flag, path in ("--trace", work / "absent/t.json"), ("--out", work):
        done = outboard("profile", flag, path, "--", OUT / "endings")
        assert (done.returncode, done.stdout) == (
            125,
            "",
        ) and f"cannot write {path}" in done.stderr, done
    assert outboard("profile", "--", work / "absent").returncode == 127
    (work / "old.json").write_text("kept")
    done = outboard("profile", "--trace", work / "old.json", "--", "true")
    assert (
        done.returncode == 125
        and "there is no profile" in done.stderr
        and (work / "old.json").read_text() == "kept"
    )
    done = outboard(
        "run",
        "--",
        OUT / "endings",
        LIBOMPTARGET_PROFILE=str(work / "absent/t.json"),
        OUTBOARD_PROFILE="time",
    )
    assert (
        done.returncode == 0
        and "cannot write the trace" in done.stderr
        and "Profile of endings" in done.stderr
    )


def colour_follows_the_terminal_and_no_color(_: Path) -> None:
    def on_terminal(no_color: str) -> bytes:
        ours, theirs = pty.openpty()
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
        subprocess.run(
            [OUTBOARD, "profile", "--", OUT / "endings"],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=theirs,
            check=True,
        )
        text = os.read(ours, 1 << 16)
        os.close(ours)
        os.close(theirs)
        assert b"Profile of" in text
        return text

    assert b"\x1b[" in on_terminal("") and b"\x1b" not in on_terminal("1")
    assert "\x1b" not in outboard("profile", "--", OUT / "endings").stderr


def main() -> int:
    # A shell starts a background job with SIGINT ignored, and the programs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if OPTIONS.cc:
        OUT.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(lambda each: build(*each), BUILDS))
    if OPTIONS.build_only:
        return 0
    tests: dict[str, Callable[[Path], None]] = {
        f"finds_{source.stem}": partial(fault_is_found_and_its_twin_is_clean, source)
        for source in SOURCES
        if marks(source.name, "finds")
    }
    for test in (
        needed_copies_are_not_called_waste,
        the_advice_in_the_manual_removes_the_waste,
        every_suggested_clause_compiles,
        advice_is_ranked_and_leaves_out_what_saves_little,
        all_shows_every_line,
        ranks_from_several_nodes_are_merged,
        what_cannot_be_merged_is_named,
        calls_are_nvtx_ranges_with_their_lines,
        a_mappers_parts_are_named_for_the_variable,
        lines_have_their_calls_times_and_bytes,
        without_debug_information_functions_stand_for_files,
        the_trace_has_threads_queues_and_memory,
        a_full_trace_keeps_the_first_slices_and_the_longest,
        names_are_demangled_and_escaped,
        memory_does_not_grow_with_the_run,
        a_program_that_dies_keeps_its_status_and_has_a_profile,
        a_signal_to_the_command_reaches_the_program,
        a_signal_that_comes_twice_leaves_a_profile,
        the_program_does_not_outlive_a_killed_command,
        the_status_is_kept_if_children_are_ignored,
        tools_that_are_on_together_each_report,
        files_are_not_lost_to_a_profile,
        processes_and_ranks_are_kept_apart,
        bad_input_is_named_before_the_program_runs,
        colour_follows_the_terminal_and_no_color,
    ):
        tests[test.__name__] = test
    chosen = [name for name in tests if any(part in name for part in OPTIONS.names or [""])]
    failed = skipped = 0
    for name in chosen:
        with tempfile.TemporaryDirectory() as work:
            try:
                tests[name](Path(work))
                print(f"passed  {name}", flush=True)
            except Skipped as why:
                skipped += 1
                print(f"skipped {name}, because {why}", flush=True)
            except Exception:
                failed += 1
                print(f"failed  {name}\n{traceback.format_exc()[-3000:]}", flush=True)
    print(f"{len(chosen) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
