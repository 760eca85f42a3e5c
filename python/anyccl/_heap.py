import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from anyccl import _arrays, _native
from anyccl._errors import InvalidArgumentError

if TYPE_CHECKING:
    from anyccl._communicator import Array, Communicator, Stream

Provider: TypeAlias = Literal["host", "ipc", "nccl", "nvshmem"]


@dataclasses.dataclass
class HeapSettings:
    """The size and the fields of anyccl_heap_options, for the native module to read."""

    bytes: int
    provider: Provider | None = None
    signals: int = 0
    barriers: int = 0
    streams: int = 0
    force_network: bool = False


class Heap:
    """This rank's part of memory that all ranks reach, from `Communicator.heap`.

    It lasts until this object and all of its arrays are gone. Keep one of them while kernels of any rank use it.
    """

    def __init__(self, native: _native.Heap, comm: "Communicator") -> None:
        self._native = native
        self.comm = comm
        self.rank = comm.rank
        self.size = comm.size
        self.device = comm.device
        facts = native.facts()
        self.provider: Provider = facts["provider"]
        self.library: str = facts["library"]
        """The path of NCCL or NVSHMEM; else empty."""
        self.bytes: int = facts["bytes"]
        self.signals: int = facts["signals"]
        self.barriers: int = facts["barriers"]
        self.lsa_team = range(facts["lsa_first"], facts["lsa_first"] + facts["lsa_size"])
        """The ranks around this one that loads and stores reach."""
        self.has_multicast: bool = facts["has_multicast"]
        self.needs_network: bool = facts["needs_network"]
        """Whether some rank is reached only through NVSHMEM's device functions."""

    def __repr__(self) -> str:
        return f"<anyccl.Heap: {self.used} of {self.bytes} bytes used, {self.provider} on {self.device}>"

    def __reduce__(self) -> str:
        raise TypeError("a heap belongs to its process; let the other one call Communicator.heap")

    @property
    def used(self) -> int:
        return int(self._native.facts()["used"])

    def zeros(self, shape: int | Sequence[int], dtype: Any = "float32") -> "Array":
        """A new array, of the kind that `Communicator.empty` gives. Its memory is never handed out again.

        All ranks ask for the same sizes in the same order. It does not wait for them.
        """
        return _arrays.allocate("zeros", self._native.allocate, shape, dtype, self.device != "cpu")

    def peer(self, array: "Array", rank: int) -> "Array | None":
        """That rank's counterpart of an array of this heap, or of a view. None if loads and stores do not reach it."""
        if not 0 <= rank < self.size:
            raise InvalidArgumentError(f"peer: `rank` is {rank}; expected 0 to {self.size - 1}")
        return _arrays.at_other_address(array, lambda local: self._native.peer(local, rank))

    def context(self, stream: "Stream" = None) -> int:
        """The address that kernels on `stream` pass to anyccl::device::Heap.

        Each stream has signals and barriers of its own. They pair up between ranks in the order of their first use.
        """
        return self._native.context(stream)

    def prepare_module(self, module: int) -> None:
        """Once for each CUmodule of your own that links NVSHMEM's device functions. It waits for the GPU."""
        self._native.prepare_module(module)

    def check_grid(self, function: int, blocks: int, threads: int, shared_bytes: int = 0) -> None:
        """Raises unless that many blocks of a CUfunction or hipFunction_t of your own fit on the GPU at once."""
        self._native.check_grid(function, blocks, threads, shared_bytes)
