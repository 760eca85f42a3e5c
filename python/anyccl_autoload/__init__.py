"""Makes the name "anyccl" known to torch.distributed whenever PyTorch is imported, and does the work of `anyccl exec`.

This is a package of its own, so that a program that makes no such process group does not load anyccl.
"""

import functools
import os
from typing import Any


def register() -> None:
    """PyTorch calls this through an entry point, at the end of `import torch`."""
    import torch.distributed as dist

    if not dist.is_available():
        return
    dist.Backend.register_backend("anyccl", _create_backend, devices=["cpu", "cuda"])
    original = dist.distributed_c10d._new_process_group_helper

    @functools.wraps(original)
    def new_group(*given: Any, **named: Any) -> Any:
        if os.environ.get("ANYCCL_REPLACE_GLOO") == "1":
            from anyccl.torch import _replace_gloo

            made = _replace_gloo.new_group(original, *given, **named)
        else:
            made = original(*given, **named)
        if type(made[0]) is dist.ProcessGroup and made[0].name() == "undefined":
            _choose_default_backend(dist, made[0])
        return made

    dist.distributed_c10d._new_process_group_helper = new_group
    if "libanyccl_preload" in os.environ.get("LD_PRELOAD", "") and not os.environ.get("ANYCCL_RENDEZVOUS_DIR"):
        from anyccl_autoload import exec_channel

        exec_channel.hook_if_under_exec()


def _create_backend(*arguments: Any) -> Any:
    from anyccl.torch._backend import create

    return create(*arguments)


def _choose_default_backend(dist: Any, group: Any) -> None:
    """Once any back end is registered, PyTorch 2.11 leaves a group such as "cpu:gloo" without a default one."""
    names = {entry.partition(":")[2] for entry in dist.distributed_c10d._world.pg_backend_config[group].split(",")}
    if "gloo" in names:
        group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    elif "anyccl" in names:
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
