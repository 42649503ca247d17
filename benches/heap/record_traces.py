"""Records the allocations that PyTorch makes on a GPU, as traces for the heap benchmark.

Usage: record_traces.py FOLDER [WORKLOAD]

A trace is text. `+SIZE` allocates; `-N` frees the Nth most recent allocation, counting from 0.
`#` lines hold the card and PyTorch's version.
"""

import subprocess
import sys
from pathlib import Path

import torch
import workloads


def record(name: str, folder: Path) -> None:
    torch.cuda.memory._record_memory_history(context=None, max_entries=10_000_000)
    workloads.run(name)
    torch.cuda.synchronize()
    lines = [
        f"# card {torch.cuda.get_device_name()}",
        f"# torch {torch.__version__}",
    ]
    born: dict[int, int] = {}
    count = 0
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            count += 1
            born[event["addr"]] = count
            lines.append(f"+{event['size']}")
        elif event["action"] == "free_completed":
            lines.append(f"-{count - born.pop(event['addr'])}")
    (folder / f"{name}.trace").write_text("\n".join(lines) + "\n")


def main() -> None:
    if len(sys.argv) == 3:
        record(sys.argv[2], Path(sys.argv[1]))
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # A process each, so that one workload's cache does not count against the next.
    children = [subprocess.Popen([sys.executable, __file__, sys.argv[1], n]) for n in workloads.ALL]
    sys.exit(max(abs(child.wait()) for child in children))


if __name__ == "__main__":
    main()
