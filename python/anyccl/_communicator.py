import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from anyccl import _arrays, _faults, _native
from anyccl._errors import InvalidArgumentError
from anyccl._heap import Heap, HeapSettings, Provider
from anyccl._mailbox import Mailbox

Array: TypeAlias = Any
"""An array of NumPy, PyTorch or CuPy, or anything else with DLPack or the buffer protocol."""
Stream: TypeAlias = Any
"""A framework's stream, or its handle. None is the current stream of the arrays' framework."""
Op: TypeAlias = Literal["sum", "prod", "max", "min", "avg"]

# The values of anyccl_collective.
_ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER, _BROADCAST, _REDUCE, _GATHER, _SCATTER = range(7)
_ALL_TO_ALL, _BARRIER, _SEND, _RECV, _ALL_GATHER_V, _ALL_TO_ALL_V, _REDUCE_SCATTER_V = range(7, 14)
_NO_COLOR = -1


class Graph:
    """GPU work that `Communicator.capture` has recorded. Drop it before closing its communicator."""

    def __init__(self, native: _native.Graph, comm: _native.Communicator) -> None:
        self._native = native
        self._comm = comm

    def launch(self, stream: Stream = None) -> None:
        self._native.launch(self._comm, stream)


class Communicator:
    """One rank of a job, as `anyccl.init` returns it.

    One thread at a time may use it, but any thread may call `abort` and `close`.

    Each collective returns the array that holds its result. That is `out` if it is given, and otherwise `array` itself
    or a new array, as the method's description says. On a GPU, a collective returns once it is queued on `stream`.
    """

    def __init__(self, native: _native.Communicator) -> None:
        self._native = native
        self._run = native.run
        self._registered: dict[int, Array] = {}
        self.rank = native.rank
        self.size = native.size
        self.backend = native.backend
        self.device = native.device
        self.description = native.description
        self._faults = _faults.FaultWatch(native)

    def __repr__(self) -> str:
        return f"<anyccl.Communicator: rank {self.rank} of {self.size} on {self.device}, {self.description}>"

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a communicator belongs to its process; let the other one call anyccl.init")

    def all_reduce(self, array: Array, op: Op = "sum", *, out: Array = None, stream: Stream = None) -> Array:
        """Reduces the ranks' arrays element by element, and gives every rank the result. It is in place by default."""
        if out is None:
            out = array
        self._run(_ALL_REDUCE, array, out, op, 0, stream)
        return out

    def all_reduce_rms_norm(
        self,
        array: Array,
        residual: Array,
        weight: Array,
        epsilon: float = 1e-6,
        *,
        out: Array = None,
        stream: Stream = None,
    ) -> Array:
        """Adds the sum of the ranks' arrays to `residual`, and returns the RMSNorm of the new residual.

        The norm runs over the last axes, which must have the shape of `weight`. By default the result overwrites
        `array`.
        """
        if out is None:
            out = array
        _check_rows("all_reduce_rms_norm", array, weight)
        self._native.all_reduce_rms_norm(array, residual, weight, out, epsilon, stream)
        return out

    def all_reduce_rms_norm_fp8(
        self,
        array: Array,
        residual: Array,
        weight: Array,
        quantized: Array,
        scales: Array,
        scaling: Literal["static", "per_row"],
        epsilon: float = 1e-6,
        *,
        out: Array = None,
        stream: Stream = None,
    ) -> Array:
        """Like `all_reduce_rms_norm`, but writes the norm divided by a scale to `quantized`, and returns that.

        `quantized` holds float8_e4m3, or its bits as uint8. `scales` holds float32: one that the call reads if
        `scaling` is "static", or one for each row that it writes if that is "per_row". `out` gets the unquantised norm,
        and may be `array`. Without `out`, `array` is left undefined.
        """
        if scaling not in ("static", "per_row"):
            raise InvalidArgumentError(
                f"all_reduce_rms_norm_fp8: `scaling` is {scaling!r}; expected 'static' or 'per_row'"
            )
        _check_rows("all_reduce_rms_norm_fp8", array, weight)
        per_row = scaling == "per_row"
        self._native.all_reduce_rms_norm_fp8(array, residual, weight, out, quantized, scales, per_row, epsilon, stream)
        return quantized

    def reduce(self, array: Array, root: int = 0, op: Op = "sum", *, out: Array = None, stream: Stream = None) -> Array:
        """Like `all_reduce`, but only the root gets the result.

        Other ranks get None, and their arrays are unchanged.
        """
        out = None if self.rank != root else array if out is None else out
        self._run(_REDUCE, array, out, op, root, stream)
        return out

    def broadcast(self, array: Array, root: int = 0, *, out: Array = None, stream: Stream = None) -> Array:
        """Gives every rank the root's array. It is in place by default."""
        if out is None:
            out = array
        self._run(_BROADCAST, array if self.rank == root else None, out, None, root, stream)
        return out

    def all_gather(self, array: Array, out: Array = None, *, stream: Stream = None) -> Array:
        """Joins the ranks' arrays along the first axis, by default in a new array."""
        if out is None:
            out = self._for_all_ranks(array, stream)
        self._run(_ALL_GATHER, array, out, None, 0, stream)
        return out

    def gather(self, array: Array, out: Array = None, root: int = 0, *, stream: Stream = None) -> Array:
        """Like `all_gather`, but only the root gets the result. Other ranks get None."""
        out = None if self.rank != root else self._for_all_ranks(array, stream) if out is None else out
        self._run(_GATHER, array, out, None, root, stream)
        return out

    def reduce_scatter(self, array: Array, out: Array = None, op: Op = "sum", *, stream: Stream = None) -> Array:
        """Reduces the ranks' arrays, and gives each rank its share of the first axis, by default in a new array."""
        if out is None:
            out = self._for_one_rank("reduce_scatter", array, stream)
        self._run(_REDUCE_SCATTER, array, out, op, 0, stream)
        return out

    def scatter(self, array: Array, out: Array = None, root: int = 0, *, stream: Stream = None) -> Array:
        """Gives each rank its share of the root's first axis. Other ranks need `array` only if they give no `out`."""
        if out is None:
            out = self._for_one_rank("scatter", array, stream)
        self._run(_SCATTER, array if self.rank == root else None, out, None, root, stream)
        return out

    def all_to_all(self, array: Array, out: Array = None, *, stream: Stream = None) -> Array:
        """Sends the i-th of `size` equal parts to rank i, and joins the received parts, by default in a new array."""
        if out is None:
            out = _arrays.empty_like(array, _arrays.shape_of(array), stream)
        self._run(_ALL_TO_ALL, array, out, None, 0, stream)
        return out

    def all_gather_v(
        self,
        array: Array,
        counts: Iterable[int],
        out: Array = None,
        *,
        offsets: Iterable[int] | None = None,
        stream: Stream = None,
    ) -> Array:
        """An `all_gather` in which rank r gives `counts[r]` elements, which land at `offsets[r]` in the result.

        By default the parts lie back to back, in a new array.
        """
        parts = _Parts("all_gather_v", counts, offsets)
        if out is None:
            out = _arrays.empty_like(array, [parts.end()], stream)
        self._native.run_uneven(_ALL_GATHER_V, array, (), (), out, parts.counts, parts.offsets, None, stream)
        return out

    def reduce_scatter_v(
        self, array: Array, counts: Iterable[int], out: Array = None, op: Op = "sum", *, stream: Stream = None
    ) -> Array:
        """A `reduce_scatter` in which rank r gets the next `counts[r]` elements, by default in a new array."""
        parts = _Parts("reduce_scatter_v", counts, None)
        if out is None:
            out = _arrays.empty_like(array, parts.counts[self.rank : self.rank + 1] or [0], stream)
        self._native.run_uneven(_REDUCE_SCATTER_V, array, parts.counts, (), out, (), (), op, stream)
        return out

    def all_to_all_v(
        self,
        array: Array,
        send_counts: Iterable[int],
        recv_counts: Iterable[int],
        out: Array = None,
        *,
        send_offsets: Iterable[int] | None = None,
        recv_offsets: Iterable[int] | None = None,
        stream: Stream = None,
    ) -> Array:
        """An `all_to_all` with a count and an offset, in elements, for each peer.

        By default the parts lie back to back, and the result is a new array.
        """
        sent = _Parts("all_to_all_v", send_counts, send_offsets)
        got = _Parts("all_to_all_v", recv_counts, recv_offsets)
        if out is None:
            out = _arrays.empty_like(array, [got.end()], stream)
        self._native.run_uneven(
            _ALL_TO_ALL_V, array, sent.counts, sent.offsets, out, got.counts, got.offsets, None, stream
        )
        return out

    def barrier(self, *, stream: Stream = None) -> None:
        self._run(_BARRIER, None, None, None, 0, stream)

    def send(self, array: Array, peer: int, *, stream: Stream = None) -> None:
        """Sends to `peer`. It may wait for the receive, so ranks that send to each other must use `anyccl.group()`."""
        self._run(_SEND, array, None, None, peer, stream)

    def recv(self, array: Array, peer: int, *, stream: Stream = None) -> Array:
        self._run(_RECV, None, array, None, peer, stream)
        return array

    def mailbox(self) -> Mailbox:
        """Collective. Creates a mailbox for tagged background messages between the CPU ranks of one host."""
        return Mailbox(_native.Mailbox(self._native))

    def heap(
        self,
        bytes: int,
        provider: Provider | None = None,
        *,
        signals: int = 0,
        barriers: int = 0,
        streams: int = 0,
        force_network: bool = False,
        symmetric_calls: bool = False,
    ) -> Heap:
        """Collective. Creates a symmetric heap with room for `bytes` on each rank.

        The other arguments are the fields of anyccl_heap_options in anyccl.h.
        """
        settings = HeapSettings(bytes, provider, signals, barriers, streams, force_network, symmetric_calls)
        return Heap(_native.Heap.create(self._native, settings), self)

    def tune(self, max_bytes: int = 0) -> dict[str, Any]:
        """Collective. Measures and stores where "direct" beats "vendor", or the best thresholds on CPUs.

        The communicator must be on the "hybrid" or the "shm" back end. Messages go up to `max_bytes`, by default
        64 MiB. Returns the measurements.
        """
        if max_bytes < 0:
            raise InvalidArgumentError(f"tune: `max_bytes` cannot be {max_bytes}")
        return dict(json.loads(os.fsdecode(self._native.tune(max_bytes))))

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Collective. Ranks of one colour form a new communicator, ordered by key and then by their old rank.

        A rank whose colour is None takes part in the call, but gets None.
        """
        native = self._native.split(_NO_COLOR if color is None else color, key)
        return None if native is None else Communicator(native)

    def shrink(self, excluded: Iterable[int] = ()) -> "Communicator":
        """Returns a communicator of the ranks that go on, usually after a fault.

        If no rank is excluded, the callers work out among themselves who is left.
        """
        return Communicator(self._native.shrink(list(excluded)))

    def empty(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """Returns an uninitialised array that peers reach in the fastest way. It may outlive the communicator.

        With a `torch.dtype` it is a tensor. With any other type it is a NumPy array on the host, and on a GPU an object
        that `cupy.from_dlpack` takes.
        """
        return _arrays.allocate("empty", self._native.allocate, shape, dtype, self.device != "cpu")

    def register(self, array: Array) -> None:
        """Offers your own array for zero-copy transfers. The communicator keeps it until `deregister` or `close`."""
        self._native.set_registered(array, True)
        self._registered[id(array)] = array

    def deregister(self, array: Array) -> None:
        self._native.set_registered(array, False)
        self._registered.pop(id(array), None)

    def copy(self, to: Array, source: Array, *, stream: Stream = None) -> Array:
        """Copies between contiguous arrays on the host or on this device, in stream order, and returns `to`."""
        self._native.copy(to, source, stream)
        return to

    def create_stream(self) -> int:
        """Returns the handle of a new stream, which lasts until `close`. On the host the handle is 0."""
        return self._native.create_stream()

    def capture(self, calls: Callable[[], object], stream: Stream) -> Graph:
        """Records what `calls` queues on `stream`. The frameworks' own graphs work too."""
        return Graph(self._native.capture(stream, calls), self._native)

    def wait(self, stream: Stream = None) -> None:
        """Waits for the stream under the deadline, and raises the faults of queued calls."""
        self._native.wait(stream)

    def check(self) -> None:
        """Raises the fault that has ended this communicator, if one has. It notices a dead rank, and does not wait."""
        self._native.check()

    def set_timeout(self, seconds: float | None) -> None:
        """Sets the seconds that this rank's calls may wait for a peer. None restores the default."""
        self._native.set_timeout(seconds or 0.0)

    def abort(self) -> None:
        """Makes every waiting and later call fail, on all ranks."""
        self._faults.dismiss()
        self._native.abort()

    def close(self) -> None:
        """Releases the communicator without waiting for other ranks.

        A call that another thread is making is aborted.
        """
        if self._native.is_in_use:
            self._faults.dismiss()
        _faults.note_recovery()
        self._native.close()
        self._registered.clear()

    def _for_all_ranks(self, array: Array, stream: Stream) -> Array:
        rows, *rest = _arrays.shape_of(array) or (1,)
        return _arrays.empty_like(array, (rows * self.size, *rest), stream)

    def _for_one_rank(self, function: str, array: Array, stream: Stream) -> Array:
        rows, *rest = _arrays.shape_of(array) or (1,)
        if rows % self.size != 0:
            raise InvalidArgumentError(f"{function}: {self.size} ranks cannot share a first axis of length {rows}")
        return _arrays.empty_like(array, (rows // self.size, *rest), stream)


def _check_rows(function: str, array: Array, weight: Array) -> None:
    shape, row = _arrays.shape_of(array), _arrays.shape_of(weight)
    if not row or shape[-len(row) :] != row:
        raise InvalidArgumentError(f"{function}: the shape {shape} does not end in that of `weight`, {row}")


class _Parts:
    def __init__(self, function: str, counts: Iterable[int], offsets: Iterable[int] | None) -> None:
        self.counts = [int(count) for count in counts]
        self.offsets = [] if offsets is None else [int(offset) for offset in offsets]
        if min(self.counts + self.offsets, default=0) < 0:
            raise InvalidArgumentError(f"{function}: a count or offset is negative")

    def end(self) -> int:
        ends = [offset + count for offset, count in zip(self.offsets, self.counts, strict=False) if count != 0]
        return max(ends, default=sum(self.counts))


class _Group(contextlib.ContextDecorator):
    # These are native functions, so that an exception from a signal handler or a fault cannot leave the group open.
    __enter__ = staticmethod(_native.start_group)
    __exit__ = staticmethod(_native.end_group)


def group() -> _Group:
    """Collects the calls in a `with` block, on any number of communicators, so that they progress together.

    They run when the outermost block ends, and their results are ready only after that. If the block raises, none of
    them runs.
    """
    return _Group()


def split_all(
    comms: Sequence[Communicator], colors: Sequence[int | None], keys: Sequence[int] | None = None
) -> list[Communicator | None]:
    """Does `Communicator.split` for one thread that drives all ranks."""
    requests = zip(comms, colors, [0] * len(comms) if keys is None else keys, strict=True)
    natives = _native.split_all([(c._native, _NO_COLOR if color is None else color, key) for c, color, key in requests])
    return [None if native is None else Communicator(native) for native in natives]


def heap_all(comms: Sequence[Communicator], bytes: int, provider: Provider | None = None, **options: Any) -> list[Heap]:
    """Does `Communicator.heap` for one thread that drives all ranks."""
    natives = _native.Heap.create_all([comm._native for comm in comms], HeapSettings(bytes, provider, **options))
    return [Heap(native, comm) for native, comm in zip(natives, comms, strict=True)]
