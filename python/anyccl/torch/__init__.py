"""Importing this registers the torch.distributed back end "anyccl", for CPU and GPU tensors."""

import torch.distributed

from anyccl.torch._group import ProcessGroupAnyccl

__all__ = ["ProcessGroupAnyccl", "register"]


def register() -> None:
    """Newer releases of PyTorch find this through an entry point, so that they need no import."""
    torch.distributed.Backend.register_backend("anyccl", ProcessGroupAnyccl, devices=["cpu", "cuda"])


register()
