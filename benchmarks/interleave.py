"""The method that the Python benchmarks share: contenders take turns in the same pinned processes."""

import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import anyccl

BATCH_SECONDS = 0.004


class Comparison(NamedTuple):
    ours: float  # Both times are in seconds for one call.
    theirs: float
    ratio: float


def pin(comm: anyccl.Communicator) -> None:
    """Gives each rank an equal share of the cores, so that a library's own threads can use any spare cores."""
    cores = sorted(os.sched_getaffinity(0))
    share = max(len(cores) // comm.size, 1)
    first = comm.rank * share % len(cores)
    os.sched_setaffinity(0, cores[first : first + share])


def compare(
    comm: anyccl.Communicator,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    rounds: int,
    finish: Callable[[], object] = lambda: None,
) -> Comparison:
    """Returns medians over the rounds. A round's time is the slowest rank's mean over a batch of calls.

    `finish` waits for calls that were only queued.
    """

    def seconds_each(call: Callable[[], object], batch: int) -> float:
        comm.barrier()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        finish()
        return float(comm.all_reduce(np.array((time.perf_counter() - start) / batch), "max"))

    def batch_for(call: Callable[[], object]) -> int:
        batch = 2
        for _ in range(4):
            batch = max(int(BATCH_SECONDS / seconds_each(call, batch)), 1)
        return batch

    batches = batch_for(ours), batch_for(theirs)
    times = [(seconds_each(ours, batches[0]), seconds_each(theirs, batches[1])) for _ in range(rounds)]
    own, other = zip(*times, strict=True)
    return Comparison(statistics.median(own), statistics.median(other), statistics.median(b / a for a, b in times))


def name_size(size: int) -> str:
    shift, unit = max((shift, unit) for shift, unit in ((0, "B"), (10, "KiB"), (20, "MiB")) if size >> shift)
    return f"{size >> shift} {unit}"


def report(comm: anyccl.Communicator, title: str, result: Comparison, unit: str = "us") -> None:
    scale = {"us": 1e6, "ms": 1e3}[unit]
    if comm.rank == 0:
        print(
            f"{title:<34}{result.ratio:8.2f}  ({result.ours * scale:.2f} / {result.theirs * scale:.2f} {unit})",
            flush=True,
        )
