"""The Python half of the native back end, which adapter/adapter.cpp calls."""

from collections.abc import Sequence
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import DebugLevel, PrefixStore, get_debug_level

from anyccl import _native
from anyccl.torch import _adapter
from anyccl.torch._calls import NAME, GroupCalls, connect
from anyccl.torch._communicators import GroupCommunicators
from anyccl.torch._group import ProcessGroupAnyccl, declare_devices
from anyccl.torch._host import PostedWork
from anyccl.torch._messages import MessageWork
from anyccl.torch._patches import patch_pytorch
from anyccl.torch._shortcuts import install_shortcuts
from anyccl.torch._work import DONE, Work

__all__ = ["DONE", "create", "native_backend", "work_of_request"]

_SHRINK_ABORT = 1  # PyTorch's flag for ending the calls that are under way.


def create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """PyTorch calls this for each group that asks for "anyccl"."""
    # At that level PyTorch wraps a back end, and the wrapper passes on neither timeouts nor the group's end.
    adapter = _adapter.load() if get_debug_level() != DebugLevel.DETAIL else None
    if adapter is None:
        return ProcessGroupAnyccl(store, rank, size, timeout)
    declare_devices()
    return native_backend(adapter, NAME, connect(store, rank, size, timeout))


def native_backend(adapter: ModuleType, name: str, comms: GroupCommunicators) -> Any:
    patch_pytorch()
    install_shortcuts(adapter)
    host = comms.host
    return adapter.Backend(
        _BackendCalls(adapter, name, comms), host.bridge.capsule(), host.comm.rank, host.comm.size, name
    )


def work_of_request(request: _native.Request, tensor: Tensor, is_message: bool) -> Work:
    return MessageWork(request, tensor, None) if is_message else PostedWork(request, [tensor])


class _BackendCalls(GroupCalls):
    def __init__(self, adapter: ModuleType, name: str, comms: GroupCommunicators) -> None:
        super().__init__(comms)
        self._adapter = adapter
        self._name = name
        self.options: Any = None  # `split_group` copies these, and asks the adapter for options if they are None.
        self._batch_is_on_cpu = False
        self._last_split: tuple[str, Any] | None = None

    def timeout(self) -> timedelta:
        return timedelta(seconds=self._comms.timeout)

    def announce_batch(self, size: int, device: torch.device) -> None:
        self._batch_is_on_cpu = device.type == "cpu"

    def supports_coalescing(self) -> bool:
        """As on Gloo, a batch of messages on the CPU gives a Work for each."""
        on_cpu, self._batch_is_on_cpu = self._batch_is_on_cpu, False
        return self._name == NAME and not on_cpu

    def split(self, store: Any, ranks: Sequence[int], group_name: str, timeout: timedelta) -> Any:
        if self._host.comm.rank not in ranks:
            return None
        # PyTorch asks once for each type of device, and keeps only the first answer.
        if self._last_split and self._last_split[0] == group_name and self._last_split[1].calls._comms.is_open():
            return self._last_split[1]
        comms = connect(store, ranks.index(self._host.comm.rank), len(ranks), timeout)
        self._last_split = group_name, native_backend(self._adapter, self._name, comms)
        return self._last_split[1]

    def shrink(self, excluded: Sequence[int], flags: int) -> Any:
        comm = self._host.comm
        if flags & _SHRINK_ABORT:
            self._comms.abort()
        left = [rank for rank in range(comm.size) if rank not in excluded]
        store = PrefixStore(f"without {list(excluded)}", self._comms.store)
        # Ranks on one host do without the store, which an excluded rank may have served.
        smaller = comm.shrink(excluded) if comm.backend == "shm" else None
        comms = GroupCommunicators(store, left.index(comm.rank), len(left), self._comms.timeout, smaller)
        return native_backend(self._adapter, self._name, comms)
