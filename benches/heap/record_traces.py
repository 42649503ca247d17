"""Records the allocations that PyTorch makes on a GPU, as traces for the heap benchmark.

Usage: record_traces.py FOLDER

A trace is text. `+SIZE` allocates; `-N` frees the Nth most recent allocation, counting from 0.
`#` lines hold the card and the most that PyTorch's caching allocator reserved.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch

WORDS, WIDTH, HEADS = 50257, 768, 12


def training() -> None:
    """Two AdamW steps of a transformer of GPT-2's size; the first makes the optimiser's state."""
    layers = [
        torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
        for _ in range(12)
    ]
    model = torch.nn.Sequential(
        torch.nn.Embedding(WORDS, WIDTH), *layers, torch.nn.Linear(WIDTH, WORDS)
    ).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        tokens = torch.randint(0, WORDS, (8, 512), device="cuda")
        torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimiser.step()
        optimiser.zero_grad()


def decoding() -> None:
    """Greedy decoding with a key-value cache that grows by one token a step."""
    batch, depth = 32, 4
    embed = torch.nn.Embedding(WORDS, WIDTH, device="cuda")
    attend = [torch.nn.Linear(WIDTH, 3 * WIDTH, device="cuda") for _ in range(depth)]
    up = [torch.nn.Linear(WIDTH, 4 * WIDTH, device="cuda") for _ in range(depth)]
    down = [torch.nn.Linear(4 * WIDTH, WIDTH, device="cuda") for _ in range(depth)]
    cache = [torch.empty(2, batch, HEADS, 0, WIDTH // HEADS, device="cuda")] * depth
    tokens = torch.randint(0, WORDS, (batch, 64), device="cuda")
    with torch.no_grad():
        for _ in range(200):
            x = embed(tokens)
            for n in range(depth):
                qkv = attend[n](x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
                cache[n] = torch.cat([cache[n], qkv[1:]], dim=3)
                seen = torch.nn.functional.scaled_dot_product_attention(qkv[0], *cache[n])
                x = x + seen.transpose(1, 2).flatten(2)
                x = x + down[n](up[n](x).relu())
            tokens = (x[:, -1] @ embed.weight.T).argmax(-1, keepdim=True)


WORKLOADS: dict[str, Callable[[], None]] = {"training": training, "decoding": decoding}


def record(name: str, folder: Path) -> None:
    torch.cuda.memory._record_memory_history(context=None, max_entries=10_000_000)
    WORKLOADS[name]()
    torch.cuda.synchronize()
    lines = [
        f"# card {torch.cuda.get_device_name()}",
        f"# torch {torch.__version__}",
        f"# reserved {torch.cuda.max_memory_reserved()}",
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
    children = [subprocess.Popen([sys.executable, __file__, sys.argv[1], n]) for n in WORKLOADS]
    sys.exit(max(abs(child.wait()) for child in children))


if __name__ == "__main__":
    main()
