"""One rank's share of a tensor-parallel decoder in bfloat16, with random weights and the shapes of a small Llama."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

LAYERS, WIDTH, INNER, HEADS, CONTEXT = 12, 1024, 4096, 16, 256


class ShardedDecoder:
    def __init__(self, rank: int, size: int) -> None:
        generator = torch.Generator().manual_seed(rank)

        def random(*shape: int, scale: float = 1 / 64) -> Tensor:
            return (torch.randn(*shape, generator=generator) * scale).bfloat16()

        self.heads, width, inner = HEADS // size, WIDTH // size, INNER // size
        shapes = [(3 * width, WIDTH), (WIDTH, width), (2 * inner, WIDTH), (WIDTH, inner)]
        self.layers = [[random(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.caches = [random(2, 1, self.heads, CONTEXT, WIDTH // HEADS, scale=1) for _ in range(LAYERS)]
        self.prompt = torch.randn(CONTEXT, WIDTH, generator=torch.Generator().manual_seed(0)).bfloat16()

    def step(self, tokens: int, all_reduce: Callable[[Tensor], object]) -> Tensor:
        """Runs the last tokens of the context: all of it for a prefill, and one to decode."""
        hidden = self.prompt[-tokens:]
        for (attend, project, up, down), cache in zip(self.layers, self.caches, strict=True):
            parts = functional.linear(functional.rms_norm(hidden, (WIDTH,)), attend)
            parts = parts.view(1, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            cache[..., -tokens:, :] = parts[1:]
            mixed = functional.scaled_dot_product_attention(parts[0], cache[0], cache[1], is_causal=tokens > 1)
            partial = functional.linear(mixed[0].transpose(0, 1).flatten(1), project)
            all_reduce(partial)
            hidden = hidden + partial
            gate, value = functional.linear(functional.rms_norm(hidden, (WIDTH,)), up).chunk(2, -1)
            partial = functional.linear(functional.silu(gate) * value, down)
            all_reduce(partial)
            hidden = hidden + partial
        return hidden
