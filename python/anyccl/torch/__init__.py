"""Importing this registers the torch.distributed back end "anyccl", for CPU and GPU tensors."""

import torch.distributed

from anyccl.torch._group import ProcessGroupAnyccl

__all__ = ["ProcessGroupAnyccl", "register"]


def register() -> None:
    """Registers the back end.

    Newer releases of PyTorch call this through an entry point, with no need for the import.
    """
    torch.distributed.Backend.register_backend("anyccl", ProcessGroupAnyccl, devices=["cpu", "cuda"])


register()
