"""Extends the few functions of torch.distributed that give a back end no other way in.

Each goes on as before for the groups of other back ends.
"""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from anyccl.torch._calls import NAME, GroupCalls, calls_of, is_ours

_CPU = torch.device("cpu")


@functools.cache
def patch_pytorch() -> None:
    _wrap("_check_p2p_op_list", _announce_batch)
    _wrap("_set_pg_timeout", _set_timeout)
    _wrap("monitored_barrier", _monitored_barrier)
    _wrap("_get_split_source", _split_source)
    for method in ("name", "_get_backend_name"):
        _wrap(method, _backend_name, [dist.ProcessGroup])


def _wrap(name: str, wrapper: Callable[..., Any], homes: Sequence[Any] = (distributed_c10d, dist)) -> None:
    """Replaces the function with `wrapper`, which gets the original as its first argument."""
    original = getattr(homes[0], name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapped(*given: Any, **named: Any) -> Any:
        return wrapper(original, *given, **named)

    for home in homes:
        if hasattr(home, name):
            setattr(home, name, wrapped)


def _backend_name(original: Callable[..., Any], group: Any) -> Any:
    """PyTorch 2.11 calls every back end but its own "custom"."""
    name = original(group)
    return NAME if name == "custom" and is_ours(group) else name


def _split_source(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """PyTorch would try to split a new group of NCCL's from ours."""
    source = original(*given, **named)
    return None if isinstance(getattr(source, "calls", None), GroupCalls) else source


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
    if is_ours(target):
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
