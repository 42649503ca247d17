"""Outboard's heap beside the other allocators that PyTorch can use, on a GPU.

It replays every trace through each allocator, and then runs the workloads that are named. It needs
PyTorch, RMM and Outboard's wheel. Each allocator has a process of its own, and they take turns.
One that fails is left out, and the others carry on.
"""

import argparse
import contextlib
import json
import os
import select
import subprocess
import sys
import time
import traceback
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
REPLAYS, RUNS = 5, 3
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
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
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
        steps, live = read(name)
        empty()
        times, peaks = zip(*((timed(lambda: replay(steps)), reserved()) for _ in range(REPLAYS)))
        if allocator == "Outboard":
            # It alone shrinks unasked, and its peak cannot be reset. So look after each allocation.
            samples: list[list[int]] = [[] for _ in range(REPLAYS)]
            empty()
            for one in samples:
                replay(steps, one)
            peaks = tuple(map(max, samples))
        empty()
        figures = {"peak": peaks[0] / live, "last peak": max(peaks) / live}
        return figures | {"ms": times[0] * 1e3, "ns": min(times[1:]) / len(steps) * 2e9}

    def warm(name: str) -> Figures:
        return {"result": workloads.run(name)}

    def run(name: str) -> Figures:
        return {"ms": min(timed(lambda: workloads.run(name)) for _ in range(RUNS - 1)) * 1e3}

    empty()
    print("{}", file=answers, flush=True)
    for line in sys.stdin:
        verb, name = line.split()
        try:
            figures = {"trace": trace, "warm": warm, "run": run}[verb](name)
        except Exception:
            traceback.print_exc()
            figures = {}
        print(json.dumps(figures), file=answers, flush=True)


class Contender:
    """The process of one allocator. It is ended if it takes `timeout` seconds over an answer."""

    def __init__(self, allocator: str, timeout: float) -> None:
        self.allocator, self.timeout = allocator, timeout
        names = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--serve", allocator],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(names, ALLOCATORS[allocator]),
        )

    def ask(self, question: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{question}\n".encode())

    def answer(self) -> Figures:
        """Empty if it has failed."""
        output = self.process.stdout
        assert output
        if select.select([output], [], [], self.timeout)[0] and (line := output.readline()):
            return dict(json.loads(line))
        if self.process.returncode is None:
            print(f"error: {self.allocator} has ended or does not answer", file=sys.stderr)
            self.end()
        return {}

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def compare(contenders: list[Contender], names: list[str]) -> bool:
    """Prints each row as soon as it is measured. Returns whether every cell was."""
    is_complete = True

    def ask_in_turn(question: str) -> list[Figures]:
        answers = []
        for contender in contenders:
            contender.ask(question)
            answers.append(contender.answer())
        return answers

    def heading(*titles: str) -> None:
        columns = [*titles, *ALLOCATORS]
        print(f"\n| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}", flush=True)

    def row(title: str, cell: str, answers: list[Figures]) -> None:
        nonlocal is_complete
        is_complete &= all(answers)
        cells = (cell.format_map(it) if it else "failed" for it in answers)
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    for contender in contenders:
        contender.answer()
    print(f"Peak reserved over peak live, after 1 replay and after {REPLAYS}; then")
    print("ms for the first replay, and ns for an allocation and a free in the fastest later one.")
    heading("Trace")
    for path in sorted(TRACES.glob("*.trace")):
        cell = "{peak:.3f}, {last peak:.3f}; {ms:.1f}, {ns:.0f}"
        row(path.stem, cell, ask_in_turn(f"trace {path.stem}"))
    if names:
        heading("Workload")
    for name in names:
        # This run is not timed, so all make it at once.
        for contender in contenders:
            contender.ask(f"warm {name}")
        row(f"{name}, result", "{result:.6g}", [it.answer() for it in contenders])
        row(f"{name}, ms", "{ms:.1f}", ask_in_turn(f"run {name}"))
    return is_complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="*", help="a program of workloads.py")
    parser.add_argument("--timeout", type=float, default=120, help="seconds to wait for an answer")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    with contextlib.ExitStack() as stack:
        contenders = [Contender(allocator, options.timeout) for allocator in ALLOCATORS]
        for contender in contenders:
            stack.callback(contender.end)
        sys.exit(not compare(contenders, options.workload))


if __name__ == "__main__":
    main()
