"""A process group in Python alone, for machines on which the adapter cannot be compiled.

Its calls bypass PyTorch's dispatcher. Some methods have several names, because the releases call them differently.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from anyccl.torch._calls import NAME, GroupCalls, connect, is_ours
from anyccl.torch._collectives import Tensors
from anyccl.torch._messages import Message
from anyccl.torch._observers import announce_to_graphs, may_be_observed, observe
from anyccl.torch._patches import patch_pytorch
from anyccl.torch._work import Work


class _Capabilities(NamedTuple):
    """The attributes that PyTorch reads from the back end of a device."""

    supports_coalescing: bool
    supports_splitting: bool
    eager_connect_single_device: Callable[[torch.device], object]
    supports_shrinking: bool = False
    supports_time_estimate: bool = False

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False


def declare_devices() -> list[str]:
    """Returns the types of device that the back end serves, and tells PyTorch of them.

    PyTorch moves some of its own tensors to any GPU that a back end lists. This is not looked up at registration,
    because counting the GPUs would slow every `import torch`.
    """
    devices = dist.Backend.backend_capability[NAME] = ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]
    return devices


# The overrides take what PyTorch passes at run time, which its stubs describe only in part.
_ProcessGroup: Any = dist.ProcessGroup
_Metaclass: Any = type(_ProcessGroup)


class _IncludesNativeGroups(_Metaclass):  # type: ignore[misc]
    def __instancecheck__(cls, group: object) -> bool:
        if cls is not ProcessGroupAnyccl:
            return bool(super().__instancecheck__(group))
        return is_ours(group)


class ProcessGroupAnyccl(GroupCalls, _ProcessGroup, metaclass=_IncludesNativeGroups):  # type: ignore[misc]
    """Every process group that anyccl serves counts as an instance of this."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        _ProcessGroup.__init__(self, rank, size)
        patch_pytorch()
        self._devices = declare_devices()
        self._store = store
        self._name = self._description = ""
        self._left_in_batch = 0  # The calls still to come, in a batch whose end PyTorch will not announce.
        GroupCalls.__init__(self, connect(store, rank, size, timeout))

    def _observe(self, name: str, like: Tensor | None, result: Tensors, run: Callable[[], Any]) -> Any:
        return observe(name, like, result, run) if may_be_observed(like) else run()

    def _note_started(self, work: Work) -> Work:
        return GroupCalls._note_started(self, announce_to_graphs(work))

    def announce_batch(self, size: int, device: torch.device) -> None:
        """NCCL deadlocks unless a batch runs as one group, and older releases start one only on a C++ back end."""
        self._left_in_batch = size if device.type == "cuda" else 0

    def _transfer(self, message: Message, tag: int) -> Work | None:
        left, self._left_in_batch = self._left_in_batch, 0
        if left == 0:
            return GroupCalls._transfer(self, message, tag)
        if self._batch is None:
            self.start_batch()
        GroupCalls._transfer(self, message, tag)
        self._left_in_batch = left - 1
        return self.end_batch() if left == 1 else None

    def _submit_message(self, name: str, tensors: Tensors, peer: int | None, tag: int) -> Any:
        left = self._left_in_batch
        try:
            return GroupCalls._submit_message(self, name, tensors, peer, tag)
        finally:
            if self._left_in_batch == left:  # The message was refused, or has no data.
                self._left_in_batch = 0

    def _start_coalescing(self, device: torch.device) -> None:
        self._left_in_batch = 0
        self.start_batch()

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # No device is listed while PyTorch sets the group up. It would take one as the sign of a C++ back end, and try
        # to attach its flight recorder to that.
        return [torch.device(name) for name in self._devices] if self._is_set_up() else []

    def _get_backend(self, device: torch.device) -> _Capabilities:
        # PyTorch passes on the `device_id` of a new group only to a back end that claims to split.
        on_gpu = device.type != "cpu"
        return _Capabilities(on_gpu, on_gpu and not self._is_set_up(), self._comms.gpu)

    def _is_set_up(self) -> bool:
        return self in dist.distributed_c10d._world.pg_map

    def _get_backend_name(self) -> str:
        return NAME

    # PyTorch's C++ calls these methods. It normally stores a group's name and description in the group's C++ back ends,
    # but this group has none.
    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    get_backend = _get_backend
    recvAnysource = GroupCalls.recv_anysource
    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing = GroupCalls.end_batch
    _allgather_base = GroupCalls.all_gather_single
    allgather_into_tensor_coalesced = GroupCalls.all_gather_single_coalesced
    gather_into_tensor = GroupCalls.gather_single
    _reduce_scatter_base = GroupCalls.reduce_scatter_single
    reduce_scatter_tensor_coalesced = GroupCalls.reduce_scatter_single_coalesced
    alltoall_base = GroupCalls.all_to_all_single
