"""Times what a PyTorch program gets on GPUs from "anyccl", beside "nccl" and PyTorch's symmetric-memory kernels.

Each process is a rank, and runs in bfloat16. Contenders take turns, and their results are checked. All parts but
`eager` replay them from graphs. Ranks that share a GPU need MPS, which scripts/with-mps starts.
"""

import argparse
import contextlib
import os
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import interleave
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory
from interleave import comparison, name_size, report
from torch import Tensor
from torch.nn import functional

import anyccl.torch

LAYERS, WIDTH, TOKENS, EPSILON = 16, 2048, 8, 1e-6
ROUNDS, REPLAYS = 21, 5
# vLLM pins NCCL like this to make its results reproducible.
PINNED_NCCL = {
    # From NCCL 2.31 on, a collective that this does not cover has no algorithm at all.
    "NCCL_ALGO": "ring,tree;allreduce:tree",
    "NCCL_PROTO": "Simple",
    "NCCL_MIN_NCHANNELS": "1",
    "NCCL_MAX_NCHANNELS": "1",
}


def new_group(backend: str, **environment: str) -> Any:
    """The first call on a GPU reads the environment."""
    with mock.patch.dict(os.environ, environment):
        group = dist.new_group(backend=backend)
        dist.all_reduce(torch.zeros(1, device="cuda"), group=group)
    return group


def race(title: str, ways: dict[str, Callable[[], Tensor]], calls: int = 1, tolerance: float = 0) -> None:
    """Prints the median of the slowest rank's microseconds for each way, and the first way's time over that."""
    graphs, results = {name: torch.cuda.CUDAGraph() for name in ways}, {}
    for name, way in ways.items():
        way()
        torch.cuda.synchronize()
        dist.barrier()
        with torch.cuda.graph(graphs[name]):
            for _ in range(calls):
                results[name] = way()
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            dist.barrier()
            graph.replay()  # This brings the ranks into step.
            start.record()
            for _ in range(REPLAYS):
                graph.replay()
            end.record()
            torch.cuda.synchronize()
            time = torch.tensor(start.elapsed_time(end) * 1000 / REPLAYS / calls, dtype=torch.float64, device="cpu")
            dist.all_reduce(time, dist.ReduceOp.MAX)
            times[name].append(time.item())
    first, *others = results.values()
    for result in others:
        torch.testing.assert_close(result, first, atol=3 * tolerance, rtol=tolerance)
    medians = {name: statistics.median(each) for name, each in times.items()}
    peer = next(iter(medians.values()))
    if dist.get_rank() == 0:
        figures = "  ".join(f"{name} {time:.1f} ({peer / time:.2f})" for name, time in medians.items())
        print(f"{title}, {dist.get_world_size()} ranks: {figures}", flush=True)


class Model:
    """A decode step of a tensor-parallel transformer, with a matrix pair for each attention block and each MLP."""

    def __init__(self) -> None:
        size = dist.get_world_size()
        torch.manual_seed(1 + dist.get_rank())
        self.blocks = [
            (torch.randn(WIDTH, inner // size) / 64, torch.randn(inner // size, WIDTH) / 256)
            for _ in range(LAYERS)
            for inner in (2560, 12288)
        ]
        torch.manual_seed(0)
        self.start = torch.randn(TOKENS, WIDTH)
        self.weight = torch.ones(WIDTH)

    def step(self, group: Any) -> Tensor:
        x = self.start
        for up, down in self.blocks:
            y = functional.silu(functional.rms_norm(x, (WIDTH,), self.weight, EPSILON) @ up) @ down
            dist.all_reduce(y, group=group)
            x = x + y
        return x

    def fused_step(self, group: Any) -> Tensor:
        residual = self.start.clone()
        x = functional.rms_norm(residual, (WIDTH,), self.weight, EPSILON)
        for up, down in self.blocks:
            x = anyccl.torch.all_reduce_rms_norm(functional.silu(x @ up) @ down, residual, self.weight, EPSILON, group)
        return residual

    def expert_step(self, group: Any) -> Tensor:
        """Each block is an expert, to which every rank sends as many tokens as that expert's rank plus one."""
        sent = [1 + rank for rank in range(dist.get_world_size())]
        received = [sent[dist.get_rank()]] * len(sent)
        x = self.start.repeat(len(sent), 1)[: sum(sent)]
        for up, down in self.blocks:
            tokens, y = x.new_empty(sum(received), WIDTH), torch.empty_like(x)
            dist.all_to_all_single(tokens, functional.rms_norm(x, (WIDTH,)), received, sent, group)
            dist.all_to_all_single(y, functional.silu(tokens @ up) @ down, sent, received, group)
            x = x + y
        return x


def decode() -> None:
    model, nccl, ours = Model(), new_group("nccl"), new_group("anyccl")
    ways = {
        "nccl": partial(model.step, nccl),
        "anyccl": partial(model.step, ours),
        "fused": partial(model.fused_step, ours),
        "vendor": partial(model.step, new_group("anyccl", ANYCCL_BACKEND="vendor")),
    }
    race("Decode step", dict(ways), tolerance=0.05)
    race("Expert step", {"nccl": partial(model.expert_step, nccl), "anyccl": partial(model.expert_step, ours)})


def unchanged() -> None:
    """drop_in.py runs this with and without `anyccl exec`."""
    race("Decode step", {"nccl": partial(Model().step, new_group("nccl"))})


def fixed_bits() -> None:
    model, ours = Model(), new_group("anyccl", ANYCCL_DETERMINISTIC="1")
    ways = {"pinned nccl": partial(model.step, new_group("nccl")), "anyccl": partial(model.step, ours)}
    race("Decode step with fixed bits", dict(ways), tolerance=0.05)


def eager() -> None:
    """Times calls that are not in a graph. A batch ends when the GPU has finished it."""
    comm, groups = anyccl.init(), (new_group("anyccl"), new_group("nccl"))
    for size in (8 << 10, 128 << 10):
        data = torch.randint(16, (size // 2,), generator=torch.Generator().manual_seed(0)).bfloat16().cuda()
        # Repeated sums in place soon overflow, but that slows neither library down.
        ours, theirs = (partial(dist.all_reduce, data.clone(), group=group) for group in groups)
        result = comparison(*interleave.race(comm, (ours, theirs), ROUNDS, torch.cuda.synchronize))
        for group in groups:
            tensor = data * (comm.rank % 2)
            dist.all_reduce(tensor, group=group)
            assert torch.equal(tensor, data * (comm.size // 2))
        report(comm, f"Eager, {name_size(size)}, {comm.size} ranks", result)


def pool() -> None:
    """Our tensors come from the pool, and PyTorch's from its symmetric allocator."""
    nccl, ours = new_group("nccl"), new_group("anyccl")
    memory = anyccl.torch.mem_pool(ours)
    operators = torch.ops.symm_mem

    def in_place(tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=ours)
        return tensor

    for size in (8 << 10, 128 << 10, 1 << 20, 4 << 20, 16 << 20):
        with torch.cuda.use_mem_pool(memory):
            pooled = torch.empty(size // 2)
        one_shot, two_shot = (symmetric_memory.empty(size // 2, dtype=torch.bfloat16, device="cuda") for _ in range(2))
        for tensor in (one_shot, two_shot):
            symmetric_memory.rendezvous(tensor, nccl)
        ways: dict[str, tuple[Tensor, Callable[[], Tensor]]] = {
            "one-shot": (one_shot, partial(operators.one_shot_all_reduce, one_shot, "sum", nccl.group_name)),
            "two-shot": (two_shot, partial(operators.two_shot_all_reduce_, two_shot, "sum", nccl.group_name)),
            "anyccl": (pooled, partial(in_place, pooled)),
        }
        data = torch.randint(16, pooled.shape).to(pooled.dtype)

        def after_kernel(tensor: Tensor, call: Callable[[], Tensor], data: Tensor = data) -> Tensor:
            torch.neg(data, out=tensor)
            return call()

        race(f"{name_size(size)} after a kernel", {name: partial(after_kernel, *way) for name, way in ways.items()}, 20)
        # Sums in place would overflow when they are repeated, so this race has zeros.
        for tensor, _ in ways.values():
            tensor.zero_()
        race(f"{name_size(size)} back to back", {name: call for name, (_, call) in ways.items()}, 20)


def main() -> None:
    parts = {part.__name__: part for part in (decode, unchanged, fixed_bits, eager, pool)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    chosen = parser.parse_args().parts
    if "fixed_bits" in chosen:
        if len(chosen) > 1:
            parser.error("fixed_bits pins NCCL for the whole process, and so must run alone")
        os.environ.update(PINNED_NCCL, ANYCCL_AUTOTUNE="0")
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    dist.init_process_group("gloo")
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    torch.set_default_dtype(torch.bfloat16)
    for name in chosen:
        # A default device sends every call of PyTorch's through more Python, which would count in eager calls.
        with contextlib.nullcontext() if name == "eager" else torch.device("cuda"):
            parts[name]()
    dist.barrier()
    os._exit(0)  # PyTorch's NCCL groups do not end while graphs that use them exist.


if __name__ == "__main__":
    main()
