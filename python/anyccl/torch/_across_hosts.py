"""Collectives for CPU ranks on several hosts: shared memory within each, and Gloo between them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import anyccl
from anyccl._communicator import Op
from anyccl.torch import _gloo
from anyccl.torch._gloo import as_bytes, write_bytes

_SIGNATURE_BYTES = 128
_ERROR_BYTES = 1024
# Extra seconds for waits within a host, so that its leader times out first. The leader knows more about the cause than
# the ranks that wait for it.
_LOCAL_TIMEOUT_MARGIN = 1.0
_GLOO_OPS = {"prod": dist.ReduceOp.PRODUCT, "max": dist.ReduceOp.MAX, "min": dist.ReduceOp.MIN}
_GLOO_REDUCES = (
    torch.int8,
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
)


class AcrossHosts:
    """Offers the methods of anyccl.Communicator that the process group uses, for ranks on several hosts.

    The first rank of each host is its leader. A reduction goes to the leader through shared memory, then between the
    leaders through Gloo, and then back to the other ranks. Other collectives use Gloo between all ranks.

    Gloo hangs or ends the process if ranks disagree, so each collective begins by comparing the ranks' calls.
    """

    def __init__(self, store: Any, job: str, rank: int, hosts: Sequence[str], timeout: float) -> None:
        self.rank = rank
        self.size = len(hosts)
        self._node_ranks = [other for other, host in enumerate(hosts) if host == hosts[rank]]
        self._leaders = sorted({host: other for other, host in reversed(list(enumerate(hosts)))}.values())
        self._fault: anyccl.Error | None = None
        self._activity = ""
        self._local = anyccl.init(
            backend="shm",
            rank=self._node_ranks.index(rank),
            size=len(self._node_ranks),
            id=f"{job} {hosts[rank]}",
            timeout=timeout + _LOCAL_TIMEOUT_MARGIN,
        )
        self.world = _gloo.connect(store, f"{job}/everyone", rank, self.size, timeout)
        self._between_leaders = None
        if len(self._leaders) == self.size:
            self._between_leaders = self.world
        elif rank in self._leaders:
            place = self._leaders.index(rank)
            self._between_leaders = _gloo.connect(store, f"{job}/leaders", place, len(self._leaders), timeout)

    def all_reduce(self, array: Tensor, op: Op = "sum") -> Tensor:
        with self._reduction("all_reduce", array, op) as numbers:
            write_bytes(array, as_bytes(numbers))
        return array

    def reduce(self, array: Tensor, root: int, op: Op) -> None:
        self._check_root("reduce", root)
        with self._reduction("reduce", array if self.rank == root else array.clone(), op, root=root) as numbers:
            if self.rank == root:
                write_bytes(array, as_bytes(numbers))

    def reduce_scatter(self, array: Tensor, out: Tensor, op: Op) -> None:
        _check_sizes("reduce_scatter", array, out, self.size * out.numel(), out.numel())
        with self._reduction("reduce_scatter", array.clone(), op) as numbers:
            write_bytes(out, as_bytes(numbers).view(self.size, out.nbytes)[self.rank])

    def broadcast(self, array: Tensor, root: int) -> None:
        self._check_root("broadcast", root)
        with self._call("broadcast", array, count=array.numel(), root=root):
            data, options = as_bytes(array), dist.BroadcastOptions()
            options.rootRank = root
            self._finish(self.world.broadcast([data], options))
            if self.rank != root:
                write_bytes(array, data)

    def all_gather(self, array: Tensor, out: Tensor) -> None:
        self.all_gather_v(array, [array.numel()] * self.size, out)

    def all_gather_v(self, array: Tensor, counts: Sequence[int], out: Tensor) -> None:
        _check_sizes("all_gather", array, out, counts[self.rank], sum(counts))
        even = len(set(counts)) == 1
        with self._call("all_gather", array, count=counts[0] if even else f"uneven {hash(tuple(counts)):x}"):
            own = as_bytes(array)
            sizes = [count * array.element_size() for count in counts]
            table = self._gather_bytes(own if even else torch.nn.functional.pad(own, (0, max(sizes) - len(own))))
            write_bytes(
                out, table.view(-1) if even else torch.cat([row[:n] for row, n in zip(table, sizes, strict=True)])
            )

    def gather(self, array: Tensor, out: Tensor | None, root: int) -> None:
        self._check_root("gather", root)
        out, count = out if out is not None and self.rank == root else array.new_empty(0), array.numel()
        with self._call("gather", array, count=count, root=root):
            self._exchange("gather", array, self._only(root, count), self._each_if(root, count), out)

    def scatter(self, array: Tensor | None, out: Tensor, root: int) -> None:
        self._check_root("scatter", root)
        array, count = array if array is not None and self.rank == root else out.new_empty(0), out.numel()
        with self._call("scatter", out, count=count, root=root):
            self._exchange("scatter", array, self._each_if(root, count), self._only(root, count), out)

    def all_to_all(self, array: Tensor, out: Tensor) -> None:
        counts = [array.numel() // self.size] * self.size
        with self._call("all_to_all", array, count=counts[0]):
            self._exchange("all_to_all", array, counts, counts, out)

    def all_to_all_v(self, array: Tensor, send_counts: Sequence[int], recv_counts: Sequence[int], out: Tensor) -> None:
        with self._call("all_to_all_v", array):
            table = self._gather_bytes(as_bytes(torch.tensor([send_counts, recv_counts]))).view(torch.int64)
            sent, expected = table[:, : self.size], table[:, self.size :].t()
            for sender, receiver in (sent != expected).nonzero()[:1].tolist():
                raise anyccl.MismatchError(
                    f"ranks disagree in all_to_all: rank {sender} sends {sent[sender, receiver]} elements to rank "
                    f"{receiver}, which expects {expected[sender, receiver]}",
                    sorted({sender, receiver}),
                )
            self._exchange("all_to_all", array, send_counts, recv_counts, out)

    def barrier(self) -> None:
        with self._call("barrier", None):
            pass

    def set_timeout(self, seconds: float) -> None:
        self._local.set_timeout(seconds + _LOCAL_TIMEOUT_MARGIN)
        for gloo in (self.world, self._between_leaders):
            if gloo is not None:
                gloo.set_timeout(timedelta(seconds=seconds))

    def abort(self) -> None:
        self._fault = self._fault or anyccl.AbortedError(f"rank {self.rank} aborted the process group", [self.rank])
        self._local.abort()

    def close(self) -> None:
        self._fault = self._fault or anyccl.InvalidArgumentError("the process group has been destroyed")
        self._local.close()

    def _only(self, root: int, count: int) -> list[int]:
        return [count if rank == root else 0 for rank in range(self.size)]

    def _each_if(self, root: int, count: int) -> list[int]:
        return [count if self.rank == root else 0] * self.size

    def _check_root(self, function: str, root: int) -> None:
        if not 0 <= root < self.size:
            raise anyccl.InvalidArgumentError(f"{function}: root {root} is not a rank of this group")

    def _check(self) -> None:
        if self._fault is not None:
            raise self._fault

    def _finish(self, work: Any) -> None:
        _gloo.finish(work, self._activity, self._check)

    @contextlib.contextmanager
    def _call(self, function: str, like: Tensor | None, **arguments: object) -> Iterator[None]:
        self._check()
        if like is not None:
            arguments["dtype"] = str(like.dtype).removeprefix("torch.")
        call = f"{function}({', '.join(f'{name}={value}' for name, value in arguments.items())})"
        self._activity = call
        try:
            self._compare_calls(call)
            yield
        except anyccl.Error as error:
            self._fault = self._fault or error
            raise
        except BaseException:
            self.abort()
            raise

    def _compare_calls(self, call: str) -> None:
        """Raises unless all ranks make the same call, which is so if each byte's maximum and minimum are equal."""
        own = _encode(call, _SIGNATURE_BYTES)
        extremes = torch.stack([own, ~own])
        self._reduce_everywhere(extremes, "max")
        if torch.equal(extremes[0], ~extremes[1]):
            return
        calls = [_decode(row) for row in self._gather_bytes(own)]
        different = next(rank for rank, other in enumerate(calls) if other != calls[0])
        raise anyccl.MismatchError(
            f"ranks disagree: rank 0 called {calls[0]} but rank {different} called {calls[different]}; "
            "all ranks must make the same calls in the same order",
            [0, different],
        )

    @contextlib.contextmanager
    def _reduction(self, function: str, array: Tensor, op: Op, **arguments: object) -> Iterator[Tensor]:
        """Yields the reduction over all ranks. If `array` is contiguous, the reduction overwrites it."""
        is_bool, is_complex = array.dtype == torch.bool, array.is_complex()
        numbers = as_bytes(array).view(torch.uint8 if is_bool else array.dtype.to_real())
        if numbers.dtype not in _GLOO_REDUCES or (is_bool and op == "avg") or (is_complex and op not in ("sum", "avg")):
            raise anyccl.UnsupportedError(f"{function}: {op} of {array.dtype} is not supported between hosts")
        with self._call(function, array, count=array.numel(), op=op, **arguments):
            on_parts: Op = ("max" if op in ("sum", "max") else "min") if is_bool else "sum" if op == "avg" else op
            with torch.inference_mode():
                # For an average, floats are divided before the sum so that a 16-bit sum cannot overflow. Integers are
                # divided after it, because their division truncates.
                if op == "avg" and numbers.is_floating_point():
                    numbers /= self.size
                self._reduce_everywhere(numbers, on_parts)
                if op == "avg" and not numbers.is_floating_point():
                    numbers.div_(self.size, rounding_mode="trunc")
            yield numbers

    def _reduce_everywhere(self, numbers: Tensor, op: Op) -> None:
        self._on_this_host(functools.partial(self._local.reduce, numbers, 0, op))
        error_text = torch.zeros(_ERROR_BYTES, dtype=torch.uint8)
        if self._between_leaders is not None:
            options = dist.AllreduceOptions()
            options.reduceOp = _GLOO_OPS.get(op, dist.ReduceOp.SUM)  # type: ignore[assignment]
            try:
                self._finish(self._between_leaders.allreduce([numbers], options))
            except (anyccl.TimeoutError, anyccl.PeerLostError) as error:
                error_text = _encode(f"{type(error).__name__} {error}", _ERROR_BYTES)
        self._on_this_host(functools.partial(self._local.broadcast, error_text))
        if error_text[0] != 0:
            kind, _, message = _decode(error_text).partition(" ")
            raise getattr(anyccl, kind)(message)
        self._on_this_host(functools.partial(self._local.broadcast, numbers))

    def _on_this_host(self, call: Callable[[], object]) -> None:
        try:
            call()
        except anyccl.Error as error:
            ranks = [self._node_ranks[member] for member in error.ranks]
            names = ", ".join(f"{member} is rank {self._node_ranks[member]}" for member in error.ranks)
            raise type(error)(f"{error} (counted within this host, where {names} of the group)", ranks) from None

    def _gather_bytes(self, own: Tensor) -> Tensor:
        table = torch.empty(self.size, len(own), dtype=torch.uint8)
        if len(own) != 0:
            self._finish(self.world.allgather([list(table)], [own]))
        return table

    def _exchange(
        self, function: str, array: Tensor, send_counts: Sequence[int], recv_counts: Sequence[int], out: Tensor
    ) -> None:
        _check_sizes(function, array, out, sum(send_counts), sum(recv_counts))
        item, sent, received = array.element_size(), as_bytes(array), as_bytes(out)
        if sent.untyped_storage().data_ptr() == received.untyped_storage().data_ptr():
            sent = sent.clone()
        splits = [[count * item for count in counts] for counts in (recv_counts, send_counts)]
        self._finish(self.world.alltoall_base(received, sent, *splits, dist.AllToAllOptions()))
        write_bytes(out, received)


def _check_sizes(function: str, array: Tensor, out: Tensor, count: int, out_count: int) -> None:
    if (array.numel(), out.numel()) != (count, out_count) or array.dtype != out.dtype:
        raise anyccl.InvalidArgumentError(
            f"{function}: the input has {array.numel()} of {array.dtype} and the output {out.numel()} of {out.dtype}, "
            f"but they need {count} and {out_count} of one type"
        )


def _encode(text: str, size: int) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()[:size].ljust(size, b"\0")), dtype=torch.uint8)


def _decode(data: Tensor) -> str:
    return bytes(data.tolist()).rstrip(b"\0").decode(errors="replace")
