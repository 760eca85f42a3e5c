"""Makes the name "anyccl" known to torch.distributed whenever PyTorch is imported.

This is a package of its own, so that a program that never asks for the back end does not load anyccl.
"""

from typing import Any


def register() -> None:
    """PyTorch calls this through an entry point, at the end of `import torch`."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("anyccl", _create_group, devices=["cpu", "cuda"])


def _create_group(*arguments: Any) -> Any:
    from anyccl.torch import ProcessGroupAnyccl

    return ProcessGroupAnyccl(*arguments)
