"""A pool of PyTorch's caching allocator whose memory lies in a symmetric heap."""

from typing import Any

import torch

from anyccl import _native
from anyccl._errors import InvalidArgumentError
from anyccl.torch._calls import runner_of

# Some releases of PyTorch keep only a bare pointer to a pool's allocator, and tensors may outlive their pool.
_allocators: dict[tuple[int, int], Any] = {}


def mem_pool(group: Any = None, bytes: int = 512 << 20) -> "torch.cuda.MemPool":
    """Collective. Returns a pool on the current GPU, whose tensors the group's collectives use without copying them.

    It takes `bytes` of the GPU's memory at once, and does not grow. All ranks should make the same tensors under
    `torch.cuda.use_mem_pool`, in the same order.
    """
    if bytes <= 0:
        raise InvalidArgumentError(f"mem_pool: `bytes` cannot be {bytes}")
    runner = runner_of("mem_pool", group, torch.device("cuda", torch.cuda.current_device()))
    made: list[_native.Segments] = []
    runner.run(lambda comm: made.append(_native.Segments(comm._native, bytes)))
    functions = made[0].functions()
    if functions not in _allocators:
        _allocators[functions] = torch._C._cuda_customAllocator(*functions)
    pool = torch.cuda.MemPool(_allocators[functions])
    vars(pool)["_anyccl_segments"] = made[0]
    return pool
