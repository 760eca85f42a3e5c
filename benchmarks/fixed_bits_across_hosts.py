"""Times reductions with fixed bits on two pretend hosts, beside PyTorch's NCCL as it is and as vLLM pins it.

The ranks share one GPU, and so need MPS, which scripts/with-mps starts. NCCL takes each rank for a host of its own, and
moves all data over sockets on loopback. anyccl and plain NCCL take turns in the same processes. NCCL reads its pins
once for a process, so the pinned one runs afterwards, in others. The calls take averages, because sums in place would
overflow when they are repeated.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from functools import partial
from unittest import mock

import interleave
import torch
import torch.distributed as dist
from versus_torch_nccl import PINNED_NCCL

import anyccl

COLLECTIVES = ("all_reduce", "reduce_scatter")
ROUNDS = 7
Times = dict[tuple[str, int], dict[str, float]]


Calls = dict[str, Callable[[], object]]


def calls_of_nccl(data: torch.Tensor, part: torch.Tensor) -> Calls:
    return {
        "all_reduce": partial(dist.all_reduce, data, dist.ReduceOp.AVG),
        "reduce_scatter": partial(dist.reduce_scatter_tensor, part, data, dist.ReduceOp.AVG),
    }


def calls_of(comm: anyccl.Communicator, data: torch.Tensor, part: torch.Tensor) -> Calls:
    return {
        "all_reduce": partial(comm.all_reduce, data, "avg"),
        "reduce_scatter": partial(comm.reduce_scatter, data, part, "avg"),
    }


def check(host: anyccl.Communicator, name: str, calls: Calls, data: torch.Tensor, part: torch.Tensor) -> None:
    """Runs each call on new random data. anyccl must give the bits of the CPUs, and NCCL nearly those."""
    given = torch.randn(data.shape).to(data.dtype)
    expected = host.all_reduce(given.clone(), "avg")
    tolerance = 0.0 if name.startswith("anyccl") else 0.05
    for collective, call in calls.items():
        data.copy_(given)
        call()
        got, wanted = (data, expected) if collective == "all_reduce" else (part, expected.chunk(host.size)[host.rank])
        torch.testing.assert_close(got.cpu(), wanted, rtol=tolerance, atol=tolerance, msg=f"{name}: wrong {collective}")


def connect(tuning: str) -> anyccl.Communicator:
    with mock.patch.dict(os.environ, ANYCCL_ORDERED_TUNING=tuning):
        comm = anyccl.init("cuda:0", deterministic=True)
    assert comm.backend == "ordered"
    return comm


def measure(host: anyccl.Communicator, sizes: list[int], tunings: list[str], pins: dict[str, str]) -> Times:
    """Returns the median seconds of each contender, for each collective and size."""
    os.environ.update(pins, NCCL_HOSTID=str(host.rank), ANYCCL_HOST_ID=str(2 * host.rank // host.size))
    dist.init_process_group("cpu:gloo,cuda:nccl")
    comms = {f"anyccl {tuning}".strip(): connect(tuning) for tuning in tunings}
    times: Times = {}
    for size in sizes:
        data = torch.empty(size // 2, dtype=torch.bfloat16, device="cuda")
        part = torch.empty_like(data.chunk(host.size)[0])
        ways = {"pinned NCCL" if pins else "NCCL": calls_of_nccl(data, part)}
        ways |= {name: calls_of(comm, data, part) for name, comm in comms.items()}
        # This also makes the library connect the ranks, and leaves random data in the buffers.
        for name, way in ways.items():
            check(host, name, way, data, part)
        for collective in COLLECTIVES:
            calls = [way[collective] for way in ways.values()]
            rounds = interleave.race(host, calls, ROUNDS, finish=torch.cuda.synchronize)
            times[collective, size] = dict(zip(ways, map(statistics.median, rounds), strict=True))
    for comm in comms.values():
        comm.close()
    dist.destroy_process_group()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--mebibytes", type=int, nargs="+", default=[1, 4, 16, 64])
    parser.add_argument("--tuning", nargs="+", default=[], help="values of ANYCCL_ORDERED_TUNING to time as well")
    given = parser.parse_args()
    sizes = [count << 20 for count in given.mebibytes]
    plain = anyccl.spawn(measure, given.ranks, sizes, ["", *given.tuning], {})[0]
    pinned = anyccl.spawn(measure, given.ranks, sizes, [], PINNED_NCCL)[0]
    print("Microseconds, and in brackets that time over anyccl's")
    for (collective, size), times in sorted(plain.items()):
        everyone = times | pinned[collective, size]
        figures = "  ".join(
            f"{name} {time * 1e6:.0f} ({time / times['anyccl']:.2f})" for name, time in everyone.items()
        )
        print(f"{collective} of {interleave.name_size(size)}, {given.ranks} ranks: {figures}")


if __name__ == "__main__":
    main()
