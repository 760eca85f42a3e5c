"""Averages an array over the ranks: anyccl run -n 4 -- python all_reduce.py"""

import numpy as np

import anyccl

with anyccl.init() as comm:
    gradients = np.full(1000, comm.rank, dtype=np.float32)
    comm.all_reduce(gradients, "avg")
    if comm.rank == 0:
        print(f"{comm.size} ranks, average {gradients[0]}")
