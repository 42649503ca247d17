"""PyTorch programs whose allocations the heap is measured on. Each returns a number to compare."""

import random
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH, HEADS = 50257, 768, 12


def transformer(depth: int, width: int, words: int) -> nn.Sequential:
    layers = [
        nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
        for _ in range(depth)
    ]
    return nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))


def train(model: nn.Module, steps: int, loss_of_batch: Callable[[], torch.Tensor]) -> float:
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        loss = loss_of_batch()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return float(loss.detach())


def word_loss(model: Callable[[torch.Tensor], torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


def training() -> float:
    """Two AdamW steps of a transformer of GPT-2's size; the first makes the optimiser's state."""
    model = transformer(12, WIDTH, WORDS)
    return train(model, 2, lambda: word_loss(model, torch.randint(0, WORDS, (8, 512))))


def decode(depth: int, requests: list[tuple[int, int, int]]) -> float:
    """Greedy decoding with a growing key-value cache. A request is (batch, prompt, steps)."""
    embed = nn.Embedding(WORDS, WIDTH)
    attend = [nn.Linear(WIDTH, 3 * WIDTH) for _ in range(depth)]
    up = [nn.Linear(WIDTH, 4 * WIDTH) for _ in range(depth)]
    down = [nn.Linear(4 * WIDTH, WIDTH) for _ in range(depth)]
    for batch, prompt, steps in requests:
        cache = [torch.empty(2, batch, HEADS, 0, WIDTH // HEADS)] * depth
        tokens = torch.randint(0, WORDS, (batch, prompt))
        with torch.no_grad():
            for _ in range(steps):
                x = embed(tokens)
                for n in range(depth):
                    qkv = attend[n](x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
                    cache[n] = torch.cat([cache[n], qkv[1:]], dim=3)
                    seen = functional.scaled_dot_product_attention(qkv[0], *cache[n])
                    x = x + seen.transpose(1, 2).flatten(2)
                    x = x + down[n](up[n](x).relu())
                tokens = (x[:, -1] @ embed.weight.T).argmax(-1, keepdim=True)
    return float(tokens.sum())


def decoding() -> float:
    return decode(4, [(32, 64, 200)])


def ragged() -> float:
    """Training on batches whose length changes at every step."""
    model = transformer(4, 512, 32000)
    shapes = ((12, random.randint(100, 600)) for _ in range(8))
    return train(model, 8, lambda: word_loss(model, torch.randint(0, 32000, next(shapes))))


def serving() -> float:
    """Decoding for requests that differ in batch size and prompt."""
    return decode(3, [(random.randint(4, 48), random.randint(50, 700), 15) for _ in range(8)])


def images() -> float:
    """Training a convolutional network."""
    layers: list[nn.Module] = []
    for before, after in zip([3, 64, 128, 256], [64, 128, 256, 512]):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.Conv2d(after, after, 3, 1, 1), nn.BatchNorm2d(after), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))

    def loss() -> torch.Tensor:
        scores = model(torch.randn(64, 3, 224, 224))
        return functional.cross_entropy(scores, torch.randint(0, 1000, (64,)))

    return train(model, 4, loss)


def checkpointed() -> float:
    """Training a wide transformer that computes its activations again for the backward pass."""
    model = transformer(4, 1024, 16000)

    def forward(x: torch.Tensor) -> torch.Tensor:
        for layer in model:
            x = checkpoint(layer, x, use_reentrant=False)
        return x

    shapes = ((random.choice([4, 6, 8]), 768) for _ in range(4))
    return train(model, 4, lambda: word_loss(forward, torch.randint(0, 16000, next(shapes))))


def graphs() -> float:
    """Training a graph neural network on graphs of different sizes."""
    model = nn.ModuleList(nn.Linear(128, 128) for _ in range(5))

    def loss() -> torch.Tensor:
        nodes = random.randint(20_000, 120_000)
        source, target = torch.randint(0, nodes, (2, nodes * random.randint(4, 12)))
        x = torch.randn(nodes, 128)
        for layer in model:
            x = layer(torch.zeros_like(x).index_add(0, target, x[source]) / 8).relu()
        return x.square().mean()

    return train(model, 10, loss)


def arrays() -> float:
    """Sorting, filtering and joining columns, whose sizes depend on the data."""
    kept: list[torch.Tensor] = []
    for _ in range(60):
        column = torch.rand(int(2 ** random.uniform(14, 25)))
        kept.append(column[column < random.random()].sort().values.cumsum(0))
        if len(kept) > 12:
            kept.append(
                torch.cat([kept.pop(random.randrange(len(kept))) for _ in range(3)])[::2] / 2
            )
    return float(sum(map(len, kept)))


def experts() -> float:
    """Training a mixture of experts, each of which gets another share of the tokens at every step."""
    model = nn.ModuleList(
        nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(12)
    )

    def loss() -> torch.Tensor:
        x = torch.randn(32768, 512)
        for first in range(0, len(model), 6):
            parts = x.tensor_split(sorted(random.sample(range(1, len(x)), 5)))
            x = x + torch.cat([model[first + n](part) for n, part in enumerate(parts)])
        return x.square().mean()

    return train(model, 6, loss)


def meshes() -> float:
    """Time steps on the patches of an adaptive mesh, a few of which are replaced at a time."""

    def patch() -> torch.Tensor:
        return torch.rand(5, *(random.randrange(32, 200, 8) for _ in range(3)))

    patches = [patch() for _ in range(12)]
    for _ in range(12):
        for n, old in enumerate(patches):
            patches[n] = old + (old.roll(1, 1) - old) / 4
        for n in random.sample(range(len(patches)), 3):
            patches[n] = patch()
    return float(sum(it.numel() for it in patches))


def denoising() -> float:
    """Sampling from a U-Net, for images of different sizes."""
    widths = [32, 64, 128, 256]
    down = [nn.Conv2d(before, after, 3, 2, 1) for before, after in zip(widths, widths[1:])]
    up = [nn.Conv2d(after + before, before, 3, 1, 1) for before, after in zip(widths, widths[1:])]
    with torch.no_grad():
        for _ in range(8):
            shape = (random.randrange(256, 769, 64) for _ in range(2))
            x = torch.randn(random.randint(1, 4), widths[0], *shape)
            for _ in range(4):
                skips = [x]
                for layer in down:
                    skips.append(functional.silu(layer(skips[-1])))
                y = skips.pop()
                for layer in reversed(up):
                    y = functional.interpolate(y, scale_factor=2)
                    y = functional.silu(layer(torch.cat([y, skips.pop()], 1)))
                x = x - y / 4
    return float(x.mean())


# The heap's rules were chosen without the traces of these, which can therefore judge them.
KEPT_BACK = (experts, meshes, denoising)
ALL = {
    it.__name__: it
    for it in (training, decoding, ragged, serving, images, checkpointed, graphs, arrays, *KEPT_BACK)
}


def run(name: str, device: str = "cuda") -> float:
    """Runs a workload, with the same random numbers each time."""
    random.seed(0)
    torch.manual_seed(0)
    with torch.device(device):
        return ALL[name]()
