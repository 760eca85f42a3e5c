"""Times torch.distributed's all-reduce on "anyccl" beside DeepSpeed's shared-memory operator, on CPUs:

    anyccl run -n 2 --bind none -- python versus_deepspeed.py FOLDER --threads 8 --sizes 8K 16M

FOLDER holds DeepSpeed's package from PyPI, as `pip install --no-deps --target FOLDER deepspeed` leaves it. The first
run compiles the operator. Its ranks spin while they wait, so each thread needs a core.
"""

import argparse
import os
import re
import statistics
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from interleave import comparison, name_size, pin, race, report
from sharded_decoder import CONTEXT, ShardedDecoder
from torch.testing._internal.distributed import fake_pg  # noqa: F401 - it registers the back end "fake".
from torch.utils import cpp_extension

import anyccl.torch

# DeepSpeed's kernels crash on a CPU below these levels, which stand for AVX-512 and AVX2.
KERNEL_LEVELS = {"bfloat16": 2, "float32": 1}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([KM]?)", text)
    size = int(match[1]) << {"": 0, "K": 10, "M": 20}[match[2]] if match else 0
    if size == 0 or size % 4 != 0:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of 4 bytes, such as 64, 8K or 16M")
    return size


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--sizes", type=parse_size, nargs="+", default=[8 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20]
    )
    parser.add_argument("--dtypes", choices=KERNEL_LEVELS, nargs="+", default=list(KERNEL_LEVELS))
    parser.add_argument("--threads", type=int, default=1, help="the OpenMP threads of each rank")
    parser.add_argument("--inference", action="store_true", help="also time a tensor-parallel model")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    arguments.sources = arguments.folder.resolve() / "deepspeed/ops/csrc/cpu/comm"
    if not arguments.sources.is_dir():
        parser.error(f"{arguments.folder} does not hold DeepSpeed's package")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return arguments


def start_deepspeed(comm: anyccl.Communicator, sources: Path, build: Path) -> int:
    """Builds the operator with the flags of DeepSpeed's own builder, and returns the level of this CPU's kernels."""
    build.mkdir(exist_ok=True)
    files = [str(sources / name) for name in ("shm_interface.cpp", "shm.cpp")]
    flags = ["-O2", "-fopenmp"]
    module = cpp_extension.load("deepspeed_shm_comm", files, extra_cflags=flags, build_directory=str(build))

    # DeepSpeed names its files of shared memory after MASTER_ADDR and MASTER_PORT, and never removes them. A rank would
    # take an earlier job's file for its peer's, so this job gets a name of its own.
    job = [anyccl.unique_id()]
    dist.broadcast_object_list(job)
    os.environ.update(LOCAL_SIZE=str(comm.size), MASTER_PORT=job[0])
    module.initialize(comm.size, comm.rank)
    # A rank maps its peer's file as soon as that exists, and may read it only after the peer has filled it.
    comm.barrier()
    for file in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{job[0]}_{comm.rank}"):
        file.unlink()
    return module.vector_kernel_level()


def all_reduce(comm: anyccl.Communicator, dtype: str, size: int, rounds: int) -> None:
    element = getattr(torch, dtype)
    generator = torch.Generator().manual_seed(0)
    data = [torch.randn(size // element.itemsize, generator=generator).to(element) for _ in range(comm.size)]
    expected = sum(each.double() for each in data).to(element)
    tensor = data[comm.rank].clone()
    operator = torch.ops.deepspeed.inference_all_reduce_
    # The floor is the time of PyTorch's own code, on a back end that does nothing.
    idle = dist.new_group(backend="fake")
    calls = [
        lambda: dist.all_reduce(tensor),
        lambda: operator(tensor),
        lambda: comm.all_reduce(tensor),
        lambda: dist.all_reduce(tensor, group=idle),
    ]
    weights, inputs = torch.randn(1024, 1024).to(element), torch.randn(8, 1024).to(element)

    def run_layer() -> None:
        torch.mm(inputs, weights)
        tensor.copy_(data[comm.rank])

    # Repeated sums in place soon make the data overflow, but that slows neither library down.
    for title, prepare in (("back to back", None), ("between layers", run_layer)):
        ours, theirs, own_call, floor = race(comm, calls, rounds, prepare=prepare)
        direct = comparison(own_call, theirs)
        note = (
            f"  floor {statistics.median(floor) * 1e6:.2f} us; own call {direct.ratio:.2f} ({direct.ours * 1e6:.2f} us)"
        )
        report(comm, f"{dtype}, {name_size(size)}, {title}", comparison(ours, theirs), note=note)
    for call in calls[:3]:
        run_layer()
        call()
        torch.testing.assert_close(tensor, expected)


@torch.inference_mode()
def inference(comm: anyccl.Communicator, rounds: int) -> None:
    model = ShardedDecoder(comm.rank, comm.size)
    for title, tokens in (("decoding, a token", 1), (f"prefill, {CONTEXT} tokens", CONTEXT)):
        calls = dist.all_reduce, torch.ops.deepspeed.inference_all_reduce_, comm.all_reduce
        steps = [partial(model.step, tokens, call) for call in calls]
        torch.testing.assert_close(steps[0](), steps[1](), atol=0.25, rtol=0.05)
        ours, theirs, own_call = race(comm, steps, 3 * rounds)
        report(comm, title, comparison(ours, theirs), "ms", f"  own call {comparison(own_call, theirs).ratio:.2f}")


def main() -> None:
    arguments = parse_arguments()
    comm = anyccl.init()
    cores = len(os.sched_getaffinity(0))
    dist.init_process_group("anyccl")
    level = start_deepspeed(comm, arguments.sources, arguments.folder.resolve() / f"build-{torch.__version__}")
    # OpenMP's threads inherit the cores of the thread that starts them, so the rank is pinned before its first sum.
    pin(comm)
    torch.set_num_threads(arguments.threads)
    if comm.rank == 0:
        print(
            f"How many times as fast as DeepSpeed anyccl is (anyccl / DeepSpeed): {comm.size} ranks x "
            f"{arguments.threads} threads on {cores} cores, PyTorch {torch.__version__}"
        )
    # New threads share a core until the kernel has spread them out.
    for _ in range(2000):
        torch.ones(1 << 18).sum()
    for dtype in arguments.dtypes:
        if level >= KERNEL_LEVELS[dtype]:
            for size in arguments.sizes:
                all_reduce(comm, dtype, size, arguments.rounds)
        elif comm.rank == 0:
            print(f"DeepSpeed has no kernel for {dtype} on this CPU.")
    if arguments.inference and level >= KERNEL_LEVELS["bfloat16"]:
        inference(comm, arguments.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
