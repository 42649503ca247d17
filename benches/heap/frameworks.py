"""Outboard's heap beside the other allocators that PyTorch can use, on a GPU.

Usage: frameworks.py [WORKLOAD...]

It replays every trace through each allocator, and then runs the workloads that are named. It needs
PyTorch, RMM and Outboard's wheel. Each allocator has a process of its own, and they take turns.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

TRACES = Path(__file__).resolve().parent / "traces"
ALLOCATORS = {
    "Outboard": "",
    "PyTorch": "",
    "expandable_segments": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "RMM": "",
}
# The first of each warms up. The least of the others is reported.
REPLAYS, RUNS = 6, 3
Figures = dict[str, float]


def read(name: str) -> tuple[list[int], int]:
    """Sizes to allocate, and to free the complement of an allocation's index. Also the peak."""
    steps: list[int] = []
    sizes: list[int] = []
    live = peak = 0
    for line in (TRACES / f"{name}.trace").read_text().splitlines():
        if line[0] == "+":
            sizes.append(int(line))
            steps.append(sizes[-1])
            live += sizes[-1]
            peak = max(peak, live)
        elif line[0] == "-":
            steps.append(~(len(sizes) - 1 + int(line)))
            live -= sizes[~steps[-1]]
    return steps + sorted({~index for index in range(len(sizes))} - set(steps)), peak


def install(allocator: str) -> tuple[Callable[[], object], Callable[[], int]]:
    """Returns how to empty the allocator, and how to read what it has reserved."""
    import torch

    if allocator == "Outboard":
        import outboard

        outboard.use_for_torch()
        return outboard.trim, lambda: outboard.stats().reserved
    if allocator == "RMM":
        import rmm
        from rmm.allocators.torch import rmm_torch_allocator

        def new_pool() -> None:
            # By default it would start with half of the card.
            pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), initial_pool_size=0)
            rmm.mr.set_current_device_resource(pool)

        torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
        return new_pool, lambda: int(rmm.mr.get_current_device_resource().pool_size())

    def empty() -> None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    return empty, torch.cuda.max_memory_reserved


def serve(allocator: str) -> None:
    """Answers each line of the input with a line of figures."""
    import torch
    import workloads

    empty, reserved = install(allocator)
    torch.cuda.synchronize()
    allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete

    def timed(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def replay(steps: list[int], samples: list[int] | None = None) -> None:
        made: list[int] = []
        for step in steps:
            if step < 0:
                free(made[~step])
                continue
            made.append(allocate(step, 0))
            if samples is not None:
                samples.append(reserved())

    def trace(name: str) -> Figures:
        steps, _ = read(name)
        empty()
        times = [timed(lambda: replay(steps))]
        peak = reserved()
        times += [timed(lambda: replay(steps)) for _ in range(REPLAYS - 1)]
        if allocator == "Outboard":
            # It alone shrinks unasked, and its peak cannot be reset. So look after each allocation.
            samples: list[int] = []
            empty()
            replay(steps, samples)
            peak = max(samples)
        empty()
        return {"peak": peak, "first": times[0], "again": min(times[1:]) / len(steps) * 2}

    def warm(name: str) -> Figures:
        return {"result": workloads.run(name)}

    def run(name: str) -> Figures:
        return {"time": min(timed(lambda: workloads.run(name)) for _ in range(RUNS - 1))}

    empty()
    print("{}", flush=True)
    for line in sys.stdin:
        verb, name = line.split()
        print(json.dumps({"trace": trace, "warm": warm, "run": run}[verb](name)), flush=True)


def table(title: str, rows: dict[str, list[Figures]], cell: Callable[[str, Figures], str]) -> None:
    print(f"\n| {title} | {' | '.join(ALLOCATORS)} |\n|---|{'---:|' * len(ALLOCATORS)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(cell(name, it) for it in row)} |", flush=True)


def compare(names: list[str]) -> None:
    children = [
        subprocess.Popen(
            [sys.executable, __file__, "--serve", allocator],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting},
            text=True,
        )
        for allocator, setting in ALLOCATORS.items()
    ]

    def ask(question: str, in_turn: bool = True) -> list[Figures]:
        answers = []
        for group in [[child] for child in children] if in_turn else [children]:
            for child in group:
                print(question, file=child.stdin, end="", flush=True)
            answers += [child.stdout.readline() for child in group if child.stdout]
        if not all(answers):
            sys.exit(f"error: {list(ALLOCATORS)[answers.index('')]} failed")
        return [json.loads(answer) for answer in answers]

    ask("")
    rows = {path.stem: ask(f"trace {path.stem}\n") for path in sorted(TRACES.glob("*.trace"))}
    live = {name: read(name)[1] for name in rows}
    print("Peak live MiB:", ", ".join(f"{name} {peak >> 20}" for name, peak in live.items()))
    table("Peak reserved over peak live", rows, lambda name, it: f"{it['peak'] / live[name]:.3f}")
    table("First replay, ms", rows, lambda _, it: f"{it['first'] * 1e3:.1f}")
    table("Later replays, ns for a pair of calls", rows, lambda _, it: f"{it['again'] * 1e9:.0f}")
    for name in names:
        results = {name: ask(f"warm {name}\n", in_turn=False)}
        table("Result", results, lambda _, it: f"{it['result']:.6g}")
        table(
            "Whole run, ms", {name: ask(f"run {name}\n")}, lambda _, it: f"{it['time'] * 1e3:.1f}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2])
    else:
        compare(sys.argv[1:])
