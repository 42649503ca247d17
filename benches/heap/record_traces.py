"""Records the allocations that PyTorch makes in workloads.py, as traces for the heap benchmark.

Usage: record_traces.py FOLDER WORKLOAD...

With a GPU it records what PyTorch's allocator is asked for. Without one it records the tensors that
operators return, and so misses the operators' own workspaces.

A trace is text. `+SIZE` allocates; `-N` frees the Nth most recent allocation, counting from 0.
`#` lines hold the card, if there was one, and PyTorch's version.
"""

import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import workloads
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Trace:
    def __init__(self, card: str) -> None:
        self.lines = [f"# card {card}", f"# torch {torch.__version__}"]
        self.born: dict[int, int] = {}
        self.count = 0

    def allocate(self, key: int, size: int) -> None:
        self.count += 1
        self.born[key] = self.count
        self.lines.append(f"+{size}")

    def free(self, key: int) -> None:
        self.lines.append(f"-{self.count - self.born.pop(key)}")


def on_gpu(name: str) -> Trace:
    torch.cuda.memory._record_memory_history(context=None, max_entries=10_000_000)
    workloads.run(name)
    torch.cuda.synchronize()
    trace = Trace(torch.cuda.get_device_name())
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            trace.allocate(event["addr"], event["size"])
        elif event["action"] == "free_completed":
            trace.free(event["addr"])
    return trace


def without_gpu(name: str, device: str) -> Trace:
    trace = Trace("none")

    class Watcher(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, operator: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # A tensor on the meta device has a size but no values.
            if operator is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
                return 1.0
            results = operator(*args, **(kwargs or {}))
            for tensor in [it for it in tree_leaves(results) if torch.is_tensor(it)]:
                storage = tensor.untyped_storage()
                key, size = storage._cdata, storage.nbytes()
                if tensor.device.type == device and size and key not in trace.born:
                    trace.allocate(key, size)
                    weakref.finalize(storage, trace.free, key)
            return results

    with Watcher():
        workloads.run(name, device)
    return trace


def record(name: str) -> Trace:
    if torch.cuda.is_available():
        return on_gpu(name)
    try:
        return without_gpu(name, "meta")
    except NotImplementedError:
        # Its sizes depend on its values, so those must be computed.
        return without_gpu(name, "cpu")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, names = sys.argv[1], sys.argv[2:]
    if len(names) == 1:
        Path(folder, f"{names[0]}.trace").write_text("\n".join(record(names[0]).lines) + "\n")
        return
    # A process each, so that nothing of one workload stays allocated in the next.
    children = [subprocess.Popen([sys.executable, __file__, folder, name]) for name in names]
    sys.exit(max(abs(child.wait()) for child in children))


if __name__ == "__main__":
    main()
