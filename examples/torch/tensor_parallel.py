"""Tensor-parallel inference of distilgpt2: torchrun --nproc-per-node 2 tensor_parallel.py [--backend gloo]

Each rank holds a share of the attention heads, the hidden units and the vocabulary, so a token takes two all-reduces in
each layer and one all-gather. It needs huggingface_hub, safetensors and tokenizers.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

import anyccl.torch  # noqa: F401 - it registers the back end.

MODEL = "distilbert/distilgpt2"
PROMPT = "The best way to find a bug in a distributed program is"


def model_file(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


class ShardedGpt2:
    def __init__(self, model: str, rank: int, size: int) -> None:
        self.tokenizer = Tokenizer.from_file(model_file(model, "tokenizer.json"))
        self.config = json.loads(Path(model_file(model, "config.json")).read_text())
        if self.config["n_head"] % size != 0:
            raise SystemExit(f"{size} ranks cannot share the model's {self.config['n_head']} heads")
        self.heads = self.config["n_head"] // size
        self.weights = {}
        for name, weight in load_file(model_file(model, "model.safetensors")).items():
            if ".c_attn." in name:  # This tensor holds the queries, keys and values side by side.
                weight = weight.unflatten(-1, (3, size, -1))[..., rank, :].flatten(-2)
            elif ".c_fc." in name:
                weight = weight.chunk(size, -1)[rank]
            elif name.endswith(".c_proj.weight"):
                weight = weight.chunk(size)[rank]
            self.weights[name.removeprefix("transformer.")] = weight.contiguous()
        words = self.weights["wte.weight"]
        self.own_words = functional.pad(words, (0, 0, 0, -len(words) % size)).chunk(size)[rank].clone()

    def generate(self, prompt: str, group: dist.ProcessGroup) -> Iterator[tuple[int, Tensor]]:
        """Yields the likeliest next token and all tokens' scores, until the context is full."""
        tokens = self.tokenizer.encode(prompt).ids
        cache: dict[str, Tensor] = {}
        seen = 0
        while seen + len(tokens) <= self.config["n_positions"]:
            hidden = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][seen : seen + len(tokens)]
            for layer in (f"h.{index}" for index in range(self.config["n_layer"])):
                attended = self._attend(layer, self._norm(f"{layer}.ln_1", hidden), cache)
                hidden = hidden + self._project(f"{layer}.attn", attended, group)
                wide = self._linear(f"{layer}.mlp.c_fc", self._norm(f"{layer}.ln_2", hidden))
                hidden = hidden + self._project(f"{layer}.mlp", functional.gelu(wide, approximate="tanh"), group)
            own_scores = self.own_words @ self._norm("ln_f", hidden[-1])
            shares = [torch.empty_like(own_scores) for _ in range(group.size())]
            dist.all_gather(shares, own_scores, group=group)
            scores = torch.cat(shares)[: self.config["vocab_size"]]
            seen, tokens = seen + len(tokens), [int(scores.argmax())]
            yield tokens[0], scores

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return torch.addmm(self.weights[f"{name}.bias"], x, self.weights[f"{name}.weight"])

    def _project(self, name: str, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        partial = x @ self.weights[f"{name}.c_proj.weight"]
        dist.all_reduce(partial, group=group)
        return partial + self.weights[f"{name}.c_proj.bias"]

    def _attend(self, layer: str, x: Tensor, cache: dict[str, Tensor]) -> Tensor:
        parts = self._linear(f"{layer}.attn.c_attn", x).view(len(x), 3, self.heads, -1).permute(1, 2, 0, 3)
        cache[layer] = torch.cat([cache[layer], parts[1:]], 2) if layer in cache else parts[1:]
        mixed = functional.scaled_dot_product_attention(parts[0], *cache[layer], is_causal=len(x) > 1)
        return mixed.transpose(0, 1).flatten(1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="anyccl")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 on Hugging Face, or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=40)
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    model = ShardedGpt2(arguments.model, dist.get_rank(), dist.get_world_size())
    dist.barrier()
    start = time.perf_counter()
    steps = itertools.islice(model.generate(arguments.prompt, dist.group.WORLD), arguments.tokens)
    tokens = [token for token, _ in steps]
    if dist.get_rank() == 0:
        print(arguments.prompt + model.tokenizer.decode(tokens))
        print(f"{len(tokens) / (time.perf_counter() - start):.1f} tokens per second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
