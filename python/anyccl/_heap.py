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
    symmetric_calls: bool = False


class Heap:
    """This rank's part of a symmetric heap, as `Communicator.heap` returns it. The other ranks can reach its memory.

    The memory lasts until this object and all of its arrays are gone. Keep one of them for as long as the kernels of
    any rank use the heap.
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
        """The path of NCCL or NVSHMEM, or "" if the provider uses neither."""
        self.bytes: int = facts["bytes"]
        self.signals: int = facts["signals"]
        self.barriers: int = facts["barriers"]
        self.lsa_team = range(facts["lsa_first"], facts["lsa_first"] + facts["lsa_size"])
        """The consecutive ranks, this one among them, that loads and stores reach."""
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
        """Returns a zeroed array in the heap, of the kind that `Communicator.empty` gives.

        Its memory is never handed out again. All ranks must ask for the same sizes in the same order, but the call does
        not wait for them.
        """
        return _arrays.allocate("zeros", self._native.allocate, shape, dtype, self.device != "cpu")

    def peer(self, array: "Array", rank: int) -> "Array | None":
        """Returns that rank's counterpart of an array in this heap, or None if loads and stores do not reach it.

        `array` may also be a view of such an array.
        """
        if not 0 <= rank < self.size:
            raise InvalidArgumentError(f"peer: `rank` is {rank}; expected 0 to {self.size - 1}")
        return _arrays.at_other_address(array, lambda local: self._native.peer(local, rank))

    def context(self, stream: "Stream" = None) -> int:
        """Returns the address that kernels on `stream` pass to anyccl::device::Heap.

        Each stream has signals and barriers of its own. The n-th stream that one rank uses pairs up with the n-th of
        every other rank.
        """
        self.comm._native.note_use()
        return self._native.context(stream)

    def prepare_module(self, module: int) -> None:
        """Prepares a CUmodule of your own that links NVSHMEM's device functions.

        Call it once, before the module's first launch. It waits for the GPU.
        """
        self._native.prepare_module(module)

    def check_grid(self, function: int, blocks: int, threads: int, shared_bytes: int = 0) -> None:
        """Raises unless that many blocks of a CUfunction or hipFunction_t of your own fit on the GPU at once."""
        self._native.check_grid(function, blocks, threads, shared_bytes)
