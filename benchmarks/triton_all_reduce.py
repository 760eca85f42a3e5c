"""Times the one-shot all-reduce of examples/triton beside the `direct` back end's, with all ranks on one GPU.

Both are replayed from graphs, in turns, on the same two symmetric inputs.
The example gets the better of two block sizes.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

# With fewer connections, two ranks' streams may share a hardware queue, where one would block the other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
sys.path.append(str(Path(__file__).parents[1] / "examples" / "triton"))

import torch
import triton

import anyccl
from one_shot import all_reduce

CALLS = 100
WARPS = [2, 8]  # The sizes of a Triton program to try. Each of its threads handles 16 bytes.
Call = Callable[[anyccl.Heap, torch.Tensor, torch.Tensor], Any]


def direct(heap: anyccl.Heap, x: torch.Tensor, out: torch.Tensor) -> None:
    heap.comm.all_reduce(x, out=out)


def example(warps: int, alternates: bool) -> Call:
    # The `direct` back end uses programmatic dependent launch (PDL) on these GPUs, so the example gets it too.
    options = {"launch_pdl": True} if torch.version.cuda and torch.cuda.get_device_capability() >= (9, 0) else {}

    def call(heap: anyccl.Heap, x: torch.Tensor, out: torch.Tensor) -> None:
        block = warps * 32 * 16 // x.itemsize
        all_reduce[(triton.cdiv(len(x), block),)](heap, x, out, len(x), block, alternates, num_warps=warps, **options)

    return call


class Ranks:
    def __init__(self, size: int) -> None:
        self.comms = anyccl.init_all(["cuda:0"] * size, backend="direct")
        self.heaps = anyccl.heap_all(self.comms, 16 << 20)
        self.streams = [torch.cuda.ExternalStream(comm.create_stream()) for comm in self.comms]

    def compare(self, calls: list[Call], count: int, dtype: torch.dtype, rounds: int) -> list[float]:
        """Returns the median time of each call, in microseconds."""
        inputs = [heap.zeros((2, count), dtype) for heap in self.heaps]
        outputs = [heap.zeros(count, dtype) for heap in self.heaps]
        graphs = [self._capture(call, inputs, outputs) for call in calls]
        times: list[list[float]] = [[] for _ in calls]
        for _ in range(rounds):
            for of_ranks, measured in zip(graphs, times, strict=True):
                expected = sum(x.normal_()[(CALLS - 1) % 2].float() for x in inputs).to(dtype)
                torch.cuda.synchronize()
                measured.append(self._time(of_ranks))
                if not all(torch.equal(out, expected) for out in outputs):
                    sys.exit(f"wrong sums of {count} x {dtype} on {len(self.comms)} ranks")
        return [statistics.median(measured) for measured in times]

    def _capture(self, call: Call, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> list[anyccl.Graph]:
        def repeat(rank: int, times: int) -> None:
            with torch.cuda.stream(self.streams[rank]):
                for turn in range(times):
                    call(self.heaps[rank], inputs[rank][turn % 2], outputs[rank])

        for comm in self.comms:
            repeat(comm.rank, 1)  # This loads the kernel, which is not allowed during a capture.
        self._wait()
        return [comm.capture(partial(repeat, comm.rank, CALLS), self.streams[comm.rank]) for comm in self.comms]

    def _time(self, graphs: list[anyccl.Graph]) -> float:
        """The first replay brings the ranks into step, and the second is timed."""
        marks = [[torch.cuda.Event(enable_timing=True) for _ in graphs] for _ in range(2)]
        for events in marks:
            for graph, stream, event in zip(graphs, self.streams, events, strict=True):
                graph.launch(stream)
                event.record(stream)
        self._wait()
        return max(start.elapsed_time(end) for start, end in zip(*marks, strict=True)) * 1000 / CALLS

    def _wait(self) -> None:
        for comm, stream in zip(self.comms, self.streams, strict=True):
            comm.wait(stream)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name(0)}, Triton {triton.__version__}; microseconds for a call\n")
    print("| Ranks | Type | KiB | direct | Triton, two buffers | Ratio | Triton, one buffer | Ratio |")
    print("|---" * 8 + "|")
    calls = [direct, *(example(warps, alternates) for alternates in (True, False) for warps in WARPS)]
    for size in options.ranks:
        ranks = Ranks(size)
        for dtype in (torch.float32, torch.bfloat16):
            for kib in (1, 8, 64):
                ours, *others = ranks.compare(calls, kib * 1024 // dtype.itemsize, dtype, options.rounds)
                two, one = min(others[: len(WARPS)]), min(others[len(WARPS) :])
                figures = " | ".join(f"{figure:.2f}" for figure in (ours, two, two / ours, one, one / ours))
                print(f"| {size} | {str(dtype).removeprefix('torch.')} | {kib} | {figures} |")


if __name__ == "__main__":
    main()
