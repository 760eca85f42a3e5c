"""What the two training examples share: a small transformer that learns to predict the bytes of Python's help texts."""

import argparse
import os
import pydoc_data.topics
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn

import anyccl.torch  # noqa: F401 - it registers the back end.

WIDTH, LAYERS, CONTEXT, BATCH = 192, 4, 32, 4


class ByteModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(text) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden)


def training_steps(model: nn.Module, group: dist.ProcessGroup, device: torch.device) -> Iterator[float]:
    """Yields each step's loss, averaged over the ranks."""
    text = torch.tensor(list("".join(pydoc_data.topics.topics.values()).encode()))
    random = torch.Generator().manual_seed(group.rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    while True:
        starts = torch.randint(len(text) - CONTEXT, (BATCH, 1), generator=random)
        batch = text[starts + torch.arange(CONTEXT + 1)].to(device)
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total, group=group)
        yield total.item() / group.size()


def main(train: Callable[[dist.ProcessGroup, torch.device], Iterator[float]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="anyccl")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    device = torch.device("cpu")
    if arguments.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)

    dist.init_process_group(arguments.backend)
    steps = train(dist.group.WORLD, device)
    for step in range(arguments.steps):
        start = time.perf_counter()
        loss = next(steps)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.6f}, {1000 * (time.perf_counter() - start):.1f} ms")
    dist.destroy_process_group()
