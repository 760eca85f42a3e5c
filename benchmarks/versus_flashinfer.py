"""Times the fused all-reduce, residual, RMSNorm and fp8 beside FlashInfer's, with all ranks on one GPU.

Both are replayed from graphs, in turns, with the same limit on blocks. FlashInfer gets the faster of its two kernels.
"""

import argparse
import ctypes
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Literal

# With fewer connections, two ranks' streams may share a hardware queue, where one would block the other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
os.environ.setdefault("CUDA_MODULE_LOADING", "EAGER")

import torch

import anyccl

COLUMNS, ROWS = 4096, (1, 8, 32, 128, 512, 2048)
BLOCKS_OF_ALL_RANKS, CALLS, ROUNDS = 128, 20, 9
Scaling = Literal["static", "per_row"]


class Buffers:
    """One rank's operands."""

    def __init__(self, rank: int, rows: int) -> None:
        torch.manual_seed(0)
        self.weight = torch.randn(COLUMNS).bfloat16()
        self.start = torch.randn(rows, COLUMNS).bfloat16()
        torch.manual_seed(1 + rank)
        self.input = torch.randn(rows, COLUMNS).bfloat16()
        self.residual = self.start.clone()
        self.quantized = torch.zeros(rows, COLUMNS, dtype=torch.float8_e4m3fn)
        self.scales = torch.full((rows, 1), 0.05)


class FlashInfer:
    def __init__(self, library: str, size: int) -> None:
        self.size = size
        self.function = ctypes.CDLL(library).flashinfer_norm
        self.function.argtypes = [ctypes.c_int] * 7 + [ctypes.c_void_p] * 7
        elements = max(ROWS) * COLUMNS
        # Each rank has a buffer and flags for the two-shot kernel. The one-shot needs three buffers of negative zeros.
        self.shared = [
            *(torch.zeros(2 * elements, dtype=torch.bfloat16) for _ in range(size)),
            *(torch.zeros(1 << 16, dtype=torch.int32) for _ in range(size)),
            *(torch.full((3 * size * elements,), -0.0, dtype=torch.bfloat16) for _ in range(size)),
        ]
        self.counters = [torch.tensor([0, 0, 0, 2 * size * elements, 0], dtype=torch.int32) for _ in range(size)]
        self.tables = [torch.tensor([each.data_ptr() for each in (*self.shared, own)]) for own in self.counters]

    def call(self, one_shot: bool, scaling: Scaling, rank: int, own: Buffers, stream: int) -> None:
        tensors = self.tables[rank], own.input, own.residual, own.weight, own.quantized, own.scales
        shape = rank, self.size, BLOCKS_OF_ALL_RANKS // self.size, len(own.input), COLUMNS
        if error := self.function(*shape, one_shot, scaling == "per_row", *(t.data_ptr() for t in tensors), stream):
            sys.exit(f"FlashInfer returned {error}")


class Ranks:
    def __init__(self, size: int) -> None:
        blocks = f"blocks={BLOCKS_OF_ALL_RANKS // size}"
        os.environ["ANYCCL_DIRECT_TUNING"] = f"{blocks},{os.environ.get('ANYCCL_DIRECT_TUNING', '')}"
        self.comms = anyccl.init_all(["cuda:0"] * size, backend="direct", timeout=5)
        self.streams = [torch.cuda.ExternalStream(comm.create_stream()) for comm in self.comms]

    def call(self, scaling: Scaling, rank: int, own: Buffers, stream: int) -> None:
        scales = own.scales if scaling == "per_row" else own.scales[0]
        self.comms[rank].all_reduce_rms_norm_fp8(
            own.input, own.residual, own.weight, own.quantized, scales, scaling, stream=stream
        )

    def compare(self, calls: list[Callable[[int, Buffers, int], None]], rows: int) -> list[float]:
        """Returns the median time of each call, in microseconds."""
        buffers = [Buffers(comm.rank, rows) for comm in self.comms]
        sums = sum(own.input.float() for own in buffers) + buffers[0].start
        expected = torch.nn.functional.rms_norm(sums, (COLUMNS,), buffers[0].weight.float(), 1e-6)

        def capture(call: Callable[[int, Buffers, int], None], times: int) -> list[anyccl.Graph]:
            def repeat(rank: int) -> None:
                for _ in range(times):
                    call(rank, buffers[rank], self.streams[rank].cuda_stream)

            return [comm.capture(partial(repeat, comm.rank), self.streams[comm.rank]) for comm in self.comms]

        for call in calls:
            for own in buffers:
                own.residual.copy_(own.start)
                own.quantized.view(torch.uint8).zero_()
            self._replay(capture(call, 1), 1)
            for own in buffers:
                torch.testing.assert_close(own.quantized.float() * own.scales, expected, atol=0.05, rtol=0.1)
        graphs = [capture(call, CALLS) for call in calls]
        times = [[self._replay(each, 2) for each in graphs] for _ in range(ROUNDS)]
        return [statistics.median(each) / CALLS for each in zip(*times, strict=True)]

    def _replay(self, graphs: list[anyccl.Graph], times: int) -> float:
        """Returns the microseconds after the first replay, which brings the ranks into step."""
        torch.cuda.synchronize()
        marks = [[torch.cuda.Event(enable_timing=True) for _ in graphs] for _ in range(times)]
        for events in marks:
            for graph, stream, event in zip(graphs, self.streams, events, strict=True):
                graph.launch(stream)
                event.record(stream)
        for comm, stream in zip(self.comms, self.streams, strict=True):
            comm.wait(stream)
        return float(max(start.elapsed_time(end) for start, end in zip(marks[0], marks[-1], strict=True)) * 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="flashinfer_norm.cu, built as a shared library")
    parser.add_argument("--ranks", type=int, choices=(2, 4, 8), default=2)
    options = parser.parse_args()
    torch.set_default_device("cuda")
    peer, ranks = FlashInfer(options.library, options.ranks), Ranks(options.ranks)
    ratios = []
    # With a scale for each row, the comparison hangs when eight ranks share the GPU, apparently in FlashInfer.
    scalings: tuple[Scaling, ...] = ("static", "per_row") if options.ranks < 8 else ("static",)
    for scaling in scalings:
        for rows in ROWS:
            # The two-shot kernel needs a row for each rank.
            kernels = (True, False) if rows > options.ranks else (True,)
            calls = [partial(ranks.call, scaling), *(partial(peer.call, one_shot, scaling) for one_shot in kernels)]
            ours, *theirs = ranks.compare(list(calls), rows)
            ratios.append(min(theirs) / ours)
            others = " and ".join(f"{time:.2f}" for time in theirs)
            print(f"{scaling:<8}{rows:>5} rows {ratios[-1]:5.2f}  ({ours:.2f} / {others} us)", flush=True)
    print(f"=> {options.ranks} ranks: {statistics.geometric_mean(ratios):.2f} times as fast as FlashInfer in the mean")


if __name__ == "__main__":
    main()
