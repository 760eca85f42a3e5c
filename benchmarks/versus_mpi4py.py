"""Times the package's all-reduce of NumPy arrays beside mpi4py's: mpirun -n 2 --bind-to none python versus_mpi4py.py"""

import numpy as np
from interleave import compare, name_size, pin, report
from mpi4py import MPI

import anyccl


def measure(comm: anyccl.Communicator, size: int) -> None:
    world = MPI.COMM_WORLD
    data = np.random.default_rng(0).standard_normal((comm.size, size // 4), np.float32)
    own, ours, theirs = data[comm.rank].copy(), np.empty_like(data[0]), np.empty_like(data[0])
    result = compare(comm, lambda: comm.all_reduce(own, out=ours), lambda: world.Allreduce(own, theirs), 41)
    np.testing.assert_allclose([ours, theirs], [data.sum(0)] * 2, atol=1e-5)
    report(comm, f"all_reduce, {name_size(size)}", result)


with anyccl.init() as communicator:
    pin(communicator)
    if communicator.rank == 0:
        print(f"How many times as fast as mpi4py anyccl is (anyccl / mpi4py): {communicator.size} ranks")
    for size_in_bytes in (8, 256, 4 << 10, 64 << 10):
        measure(communicator, size_in_bytes)
