"""Extends the few functions of torch.distributed that give a back end no other way in.

Each goes on as before for the groups of other back ends.
"""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from anyccl.torch._calls import calls_of

_CPU = torch.device("cpu")


@functools.cache
def patch_pytorch() -> None:
    _wrap("_check_p2p_op_list", _announce_batch)
    _wrap("_set_pg_timeout", _set_timeout)
    _wrap("monitored_barrier", _monitored_barrier)


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces the function with `wrapper`, which gets the original as its first argument."""
    original = getattr(distributed_c10d, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapped(*given: Any, **named: Any) -> Any:
        return wrapper(original, *given, **named)

    for module in (distributed_c10d, dist):
        if getattr(module, name, None) is original:
            setattr(module, name, wrapped)


def _announce_batch(original: Callable[..., Any], operations: Any) -> Any:
    """`batch_isend_irecv` begins with this check."""
    checked = original(operations)
    group, device = operations[0].group or dist.group.WORLD, operations[0].tensor.device
    if calls := calls_of(group, device):
        calls.announce_batch(len(operations), device)
    return checked


def _set_timeout(original: Callable[..., Any], timeout: timedelta, group: Any = None) -> None:
    """PyTorch 2.11 changes only the timeouts of Gloo and NCCL."""
    target: Any = group or dist.group.WORLD
    if any(calls_of(target, torch.device(device)) for device in ("cpu", "cuda")):
        target.set_timeout(timeout)
    else:
        original(timeout, group)


def _monitored_barrier(
    original: Callable[..., Any], group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> Any:
    """PyTorch 2.11 allows it only on a group whose back end is called Gloo."""
    target: Any = group or dist.group.WORLD
    calls = calls_of(target, _CPU)
    if calls is None or dist.get_backend(target) == dist.Backend.GLOO:
        return original(group, timeout, wait_all_ranks)
    return calls.monitored_barrier(timedelta(seconds=timeout) if isinstance(timeout, float) else timeout)
