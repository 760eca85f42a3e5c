"""Times programs with and without `anyccl exec`, in turn.

The parts "creation" and "decode" need an NVIDIA GPU, and NCCL in LD_PRELOAD or where the dynamic loader finds it. Ranks
that share a GPU need MPS, which scripts/with-mps starts.
"""

import argparse
import ctypes
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import anyccl

COMMAND = str(Path(anyccl.__file__).with_name("bin") / "anyccl")


def output_of(command: list[str]) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def compare(
    titles: list[str],
    command: list[str],
    measure: Callable[[list[str]], list[float]],
    rounds: int,
    prefixes: tuple[Sequence[str], Sequence[str]] = ((), (COMMAND, "exec", "--")),
) -> None:
    """The first round under exec is left out, since it compiles the kernels and measures the tuning table."""
    plain_command, under_exec = ([*prefix, *command] for prefix in prefixes)
    measure(under_exec)
    runs = [(measure(plain_command), measure(under_exec)) for _ in range(rounds)]
    for index, title in enumerate(titles):
        plain, ours = (statistics.median(run[side][index] for run in runs) for side in (0, 1))
        change = f"{ours - plain:+.1f}, {plain / ours:.2f} times as fast"
        print(f"{title}: {plain:.1f} without exec, {ours:.1f} with it ({change})")


def job(ranks: int, *program: str) -> list[str]:
    return [COMMAND, "run", "-n", str(ranks), "--bind", "none", "--", sys.executable, *program]


def start(_: int) -> None:
    def milliseconds(command: list[str]) -> list[float]:
        began = time.perf_counter()
        output_of(command)
        return [1000 * (time.perf_counter() - began)]

    compare(["Running a command, ms"], ["true"], milliseconds, 101)
    settings = shlex.split(output_of([COMMAND, "exec", "--print-env"]))[1::2]
    for program in (["true"], [sys.executable, "-c", "import numpy"]):
        title = f"Running {program[-1]!r} within a job, ms"
        compare([title], program, milliseconds, 101, (["env"], ["env", *settings]))


def creation(ranks: int) -> None:
    titles = [f"The {which} communicator of {ranks} ranks, ms" for which in ("first", "second")]
    compare(
        titles,
        job(ranks, __file__, "creating_rank"),
        lambda command: [float(word) for word in output_of(command).split()],
        5,
    )


def creating_rank(_: int) -> None:
    class UniqueId(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_char * 128),)

    def check(result: int) -> None:
        if result != 0:
            raise RuntimeError(f"a call returned {result}")

    host, cuda, nccl = anyccl.init(), ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
    context, gpus = ctypes.c_void_p(), ctypes.c_int()
    check(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(gpus)))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), host.rank % gpus.value) or cuda.cuCtxSetCurrent(context))
    for _ in range(2):
        unique = UniqueId()
        check(nccl.ncclGetUniqueId(ctypes.byref(unique)) if host.rank == 0 else 0)
        host.broadcast(np.frombuffer(unique, "uint8"), 0)
        began = time.perf_counter()
        check(nccl.ncclCommInitRank(ctypes.byref(ctypes.c_void_p()), host.size, unique, host.rank))
        host.barrier()
        if host.rank == 0:
            print(1000 * (time.perf_counter() - began))


def decode(ranks: int) -> None:
    def microseconds(command: list[str]) -> list[float]:
        return [float(time) for time in re.findall(r"nccl ([0-9.]+)", output_of(command))]

    program = job(ranks, str(Path(__file__).with_name("versus_torch_nccl.py")), "unchanged")
    compare([f'Decode step on "nccl", {ranks} ranks, us'], program, microseconds, 2)


def main() -> None:
    parts = {part.__name__: part for part in (start, creation, creating_rank, decode)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--ranks", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.ranks)


if __name__ == "__main__":
    main()
