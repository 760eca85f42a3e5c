"""Importing this registers the torch.distributed back end "anyccl", for CPU and GPU tensors."""

import torch.distributed

from anyccl.torch._backend import create
from anyccl.torch._group import ProcessGroupAnyccl
from anyccl.torch._mem_pool import mem_pool
from anyccl.torch._norm import all_reduce_rms_norm, all_reduce_rms_norm_fp8

__all__ = ["ProcessGroupAnyccl", "all_reduce_rms_norm", "all_reduce_rms_norm_fp8", "mem_pool", "register"]


def register() -> None:
    """Registers the back end. Where anyccl is installed, PyTorch finds it without this."""
    torch.distributed.Backend.register_backend("anyccl", create, devices=["cpu", "cuda"])


register()
