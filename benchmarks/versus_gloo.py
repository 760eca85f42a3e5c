"""Times the torch.distributed back end beside Gloo: anyccl run -n 2 --bind none -- python versus_gloo.py"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from interleave import compare, name_size, report

import anyccl.torch

sys.path.append(str(Path(__file__).parents[1] / "examples" / "torch"))

PARTS = ["calls", "async", "messages", "training", "inference"]


def all_reduce(
    comm: anyccl.Communicator, groups: list[dist.ProcessGroup], size: int, rounds: int, async_op: bool
) -> None:
    data = [torch.randn(size // 4, generator=torch.Generator().manual_seed(rank)) for rank in range(comm.size)]

    def call_on(group: dist.ProcessGroup) -> Callable[[], object]:
        tensor = data[comm.rank].clone()

        def blocking() -> None:
            dist.all_reduce(tensor, group=group)

        def start_and_wait() -> None:
            dist.all_reduce(tensor, group=group, async_op=True).wait()

        call = start_and_wait if async_op else blocking
        call()
        torch.testing.assert_close(tensor, sum(data))
        # Repeated sums in place soon make the data overflow, but that slows neither library down.
        return call

    title = f"all_reduce{', async' if async_op else ''}, {name_size(size)}"
    report(comm, title, compare(comm, *map(call_on, groups), rounds))


def round_trip(comm: anyccl.Communicator, groups: list[dist.ProcessGroup], size: int, rounds: int) -> None:
    sent = torch.randn(size // 4, generator=torch.Generator().manual_seed(0))
    echoes = [torch.zeros_like(sent) for _ in groups]

    def call_on(group: dist.ProcessGroup, echo: torch.Tensor) -> Callable[[], object]:
        if comm.rank == 0:
            return lambda: (dist.send(sent, 1, group), dist.recv(echo, 1, group))
        return lambda: comm.rank == 1 and (dist.recv(echo, 0, group), dist.send(echo, 0, group))

    report(comm, f"send and receive back, {name_size(size)}", compare(comm, *map(call_on, groups, echoes), rounds))
    assert comm.rank > 1 or all(torch.equal(echo, sent) for echo in echoes)


def example(comm: anyccl.Communicator, title: str, runs: list[Iterator[Any]], rounds: int) -> None:
    torch.testing.assert_close(*(list(itertools.islice(run, 4)) for run in runs), rtol=1e-4, atol=1e-3)
    report(comm, title, compare(comm, *(run.__next__ for run in runs), rounds), "ms")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}; the parts are {', '.join(PARTS)}")
    comm = anyccl.init()
    torch.set_num_threads(1)
    dist.init_process_group("anyccl")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    if comm.rank == 0:
        print(
            f"How many times as fast as Gloo anyccl is (anyccl / Gloo): {comm.size} ranks, PyTorch {torch.__version__}"
        )

    if "calls" in arguments.parts:
        for size in (8, 4 << 10, 64 << 10, 1 << 20, 64 << 20):
            all_reduce(comm, groups, size, arguments.rounds, async_op=False)
    if "async" in arguments.parts:
        all_reduce(comm, groups, 4 << 10, arguments.rounds, async_op=True)
    if "messages" in arguments.parts:
        for size in (8, 1 << 20):
            round_trip(comm, groups, size, arguments.rounds)
    if "training" in arguments.parts:
        import ddp
        import fsdp

        for title, train in (("DDP, a step", ddp.train), ("FSDP, a step", fsdp.train)):
            example(comm, title, [train(group, torch.device("cpu")) for group in groups], 2 * arguments.rounds)
    if "inference" in arguments.parts:
        from tensor_parallel import MODEL, PROMPT, ShardedGpt2

        model = ShardedGpt2(MODEL, comm.rank, comm.size)
        example(comm, "distilgpt2, a token", [model.generate(PROMPT, group) for group in groups], 4 * arguments.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
