"""The method that the Python benchmarks share: contenders take turns in the same pinned processes."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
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


def race(
    comm: anyccl.Communicator,
    calls: Sequence[Callable[[], object]],
    rounds: int,
    finish: Callable[[], object] = lambda: None,
    prepare: Callable[[], object] | None = None,
) -> list[list[float]]:
    """Returns each call's seconds in each round, which are the slowest rank's mean over a batch.

    `finish` waits for calls that were only queued. `prepare` runs before each call, and is not timed.
    """

    def seconds_of(call: Callable[[], object], batch: int) -> float:
        if prepare:
            prepare()
        comm.barrier()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        finish()
        return time.perf_counter() - start

    def seconds_each(call: Callable[[], object], batch: int) -> float:
        seconds = sum(seconds_of(call, 1) for _ in range(batch)) if prepare else seconds_of(call, batch)
        return float(comm.all_reduce(np.array(seconds / batch), "max"))

    def batch_for(call: Callable[[], object]) -> int:
        batch = 2
        for _ in range(3):
            batch = max(int(BATCH_SECONDS / seconds_each(call, batch)), 1)
            batch = min(batch, 8) if prepare else batch
        return batch

    batches = [batch_for(call) for call in calls]
    by_round = [list(map(seconds_each, calls, batches)) for _ in range(rounds)]
    return [list(times) for times in zip(*by_round, strict=True)]


def comparison(ours: Sequence[float], theirs: Sequence[float]) -> Comparison:
    """Returns medians over the rounds."""
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    return Comparison(statistics.median(ours), statistics.median(theirs), statistics.median(ratios))


def compare(
    comm: anyccl.Communicator, ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> Comparison:
    return comparison(*race(comm, (ours, theirs), rounds))


def name_size(size: int) -> str:
    shift, unit = max((shift, unit) for shift, unit in ((0, "B"), (10, "KiB"), (20, "MiB")) if size >> shift)
    return f"{size >> shift} {unit}"


def report(comm: anyccl.Communicator, title: str, result: Comparison, unit: str = "us", note: str = "") -> None:
    scale = {"us": 1e6, "ms": 1e3}[unit]
    if comm.rank == 0:
        print(
            f"{title:<44}{result.ratio:8.2f}  ({result.ours * scale:.2f} / {result.theirs * scale:.2f} {unit}){note}",
            flush=True,
        )
