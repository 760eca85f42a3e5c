"""Under `anyccl exec`, takes over the CPU tensors of each process group that asks for Gloo.

Some ranks may not be under `anyccl exec`, and those go straight to Gloo's rendezvous. So every rank lets PyTorch build
the real Gloo group first. A rank that could use anyccl leaves a key in the store before that. Gloo connects only when
all ranks have come, so by then each rank sees the same keys, and they switch only if all have left one.

The real Gloo stays in the group, where it serves GPU tensors.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import DebugLevel, PrefixStore, get_debug_level
from torch.distributed.distributed_c10d import BackendConfig

from anyccl.torch import _adapter
from anyccl.torch._backend import native_backend
from anyccl.torch._calls import connect

_CPU = torch.device("cpu")
_CUSTOM = dist.ProcessGroup.BackendType.CUSTOM
_told: set[str] = set()


def new_group(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """Wraps `_new_process_group_helper`, through which PyTorch makes every group."""
    arguments = inspect.signature(original).bind(*given, **named).arguments
    rank, size = arguments["group_rank"], arguments["group_size"]
    backends = BackendConfig(arguments["backend"]).get_device_backend_map()
    if rank is None or backends.get("cpu") != dist.Backend.GLOO:
        return original(*given, **named)
    obstacle = _obstacle(backends.values())
    adapter = None if obstacle else _adapter.load()
    if adapter is None:
        _say_once(obstacle or "anyccl has no adapter for this PyTorch")
        return original(*given, **named)

    store = PrefixStore(f"{arguments['group_name']}/anyccl", arguments["store"])
    store.add(str(rank), 1)  # Unlike `set`, this returns only when the store has the key.
    made = original(*given, **named)
    group = made[0]
    if not isinstance(group, dist.ProcessGroup) or type(group._get_backend(_CPU)) is not dist.ProcessGroupGloo:
        return made  # PyTorch has found an existing group, or does not use Gloo after all.
    if not _all_have_keys(store, size):
        _say_once("not all of its ranks can use anyccl, or not all are under anyccl exec")
        return made

    timeout = arguments.get("timeout") or dist.constants.default_pg_timeout
    name, description = group.group_name, group.group_desc
    backend = native_backend(adapter, dist.Backend.GLOO, connect(store, rank, size, timeout))
    backend.calls.options = group._get_backend(_CPU).options
    group._register_backend(_CPU, _CUSTOM, backend)
    group._set_group_name(name)
    group._set_group_desc(description)
    return made


def _obstacle(backends: Iterable[str]) -> str | None:
    for name in backends:
        if name not in ("gloo", "nccl", "xccl", "ucc") or dist.Backend.backend_type_map.get(name) == _CUSTOM:
            return f'PyTorch allows one plug-in in a group, and it has "{name}"'
    if os.environ.get("TORCH_GLOO_LAZY_INIT", "").lower() in ("1", "y", "yes", "t", "true"):
        return "with TORCH_GLOO_LAZY_INIT, its ranks do not meet"
    if get_debug_level() == DebugLevel.DETAIL:
        return "TORCH_DISTRIBUTED_DEBUG=DETAIL checks Gloo's own calls"
    return None


def _all_have_keys(store: Any, size: int) -> bool:
    try:
        return bool(store.check([str(rank) for rank in range(size)]))
    except dist.DistError:  # The rank that served the store has gone on, and so does not use anyccl.
        return False


def _say_once(reason: str) -> None:
    if reason not in _told:
        _told.add(reason)
        print(f"anyccl: a process group stays on Gloo: {reason}", file=sys.stderr)
