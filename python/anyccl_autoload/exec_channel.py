"""Under `anyccl exec`, offers the job's store to the drop-in, as the channel between the hosts of its communicators.

src/drop_in/offered_channel.hpp has the other side.
"""

import atexit
import ctypes
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, TCPStore

# The drop-in may be reading an offer while a later one replaces it, so all are kept.
_offers: list[tuple[Any, ctypes.Array[ctypes.c_char]]] = []


def hook_if_under_exec() -> None:
    """Call this before the program can import the functions that it wraps."""
    try:
        variable = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "anyccl_exec_channel")
    except ValueError:
        return
    c10d = dist.distributed_c10d
    create: Callable[..., Any] = c10d._new_process_group_helper
    destroy: Callable[..., Any] = c10d.destroy_process_group

    @functools.wraps(create)
    def create_group(*given: Any, **named: Any) -> Any:
        if not dist.is_initialized():
            arguments = inspect.signature(create).bind(*given, **named).arguments
            variable.value = _offer(arguments["store"], arguments["group_size"])
        return create(*given, **named)

    @functools.wraps(destroy)
    def destroy_group(group: Any = None) -> Any:
        if group is None or group is dist.group.WORLD:
            variable.value = None
            _close_offers()
        return destroy(group)

    c10d._new_process_group_helper = create_group
    c10d.destroy_process_group = dist.destroy_process_group = destroy_group
    atexit.register(_close_offers)


def _offer(store: Any, size: int) -> int | None:
    """Returns the address of an anyccl_channel. A job on one host needs none, and so is spared the adapter."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    if not isinstance(store, TCPStore) or not _may_span_hosts(store.host, size):
        return None
    from anyccl.torch._store_channel import StoreChannel

    channel = StoreChannel(store)
    if (functions := channel.functions()) is None:
        return None
    _offers.append((channel, ctypes.create_string_buffer(functions)))
    return ctypes.addressof(_offers[-1][1])


def _may_span_hosts(server: str, size: int) -> bool:
    # ANYCCL_HOST_ID can divide a host.
    if os.environ.get("ANYCCL_HOST_ID"):
        return size > 1
    if local_size := os.environ.get("LOCAL_WORLD_SIZE"):
        return local_size != str(size)
    return size > 1 and not server.startswith(("localhost", "127.", "::1"))


def _close_offers() -> None:
    for channel, _ in _offers:
        channel.close_if_a_rank_serves()
