"""Gloo's connections between hosts, and the tagged messages on them. Tensors travel as bytes."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore

from anyccl import _errors
from anyccl._arrays import plain_tensor
from anyccl._stopwatch import Stopwatch

NO_DEADLINE = timedelta(days=3650)
_LAZY_SWITCH = "TORCH_GLOO_LAZY_INIT"
_UNUSED_TAG = 2**31 - 1


def connect(store: Any, prefix: str, rank: int, size: int, timeout: float) -> Any:
    if not dist.is_gloo_available():
        raise _errors.UnavailableError("the ranks are on several hosts, and this PyTorch has no Gloo to join them")
    # A lazy connection blocks until its peer makes it too, where no deadline of ours applies.
    lazy = os.environ.pop(_LAZY_SWITCH, None)
    try:
        return dist.ProcessGroupGloo(PrefixStore(prefix, store), rank, size, timedelta(seconds=timeout))
    finally:
        if lazy is not None:
            os.environ[_LAZY_SWITCH] = lazy


def as_bytes(tensor: Tensor) -> Tensor:
    """Returns the tensor's bytes, as a view if it is contiguous and otherwise as a copy."""
    flat: Tensor = plain_tensor(tensor).detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided([flat.numel()], [1]).view(torch.uint8)


def write_bytes(tensor: Tensor, data: Tensor) -> None:
    """Copies the bytes in `data` to the tensor, unless they are already a view of it."""
    if tensor.numel() != 0 and data.data_ptr() != plain_tensor(tensor).data_ptr():
        with torch.inference_mode():
            tensor.copy_(data.view(tensor.dtype).view(tensor.shape))


def _ranks(peer: int | None) -> list[int]:
    return [] if peer is None else [peer]


@contextlib.contextmanager
def _translated(activity: str, peer: int | None = None) -> Iterator[None]:
    """Our waits give Gloo no deadline, so its every error is a connection that has closed."""
    try:
        yield
    except RuntimeError as error:
        raise _errors.PeerLostError(f"lost a rank, in {activity}. Gloo says: {error}", _ranks(peer)) from None


def close_connections(gloo: Any) -> None:
    """Makes all of Gloo's pending messages fail. A receive that times out is the only way to do that."""
    for peer in set(range(gloo.size())) - {gloo.rank()}:
        with contextlib.suppress(RuntimeError):
            gloo.recv([torch.empty(1, device="cpu")], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))


class GlooRequest:
    """A send or receive through Gloo.

    Gloo tells that a message has finished only through a wait that cannot be interrupted, so a thread of its own does
    the waiting.
    """

    def __init__(
        self, mailbox: "GlooMailbox", work: Any, peer: int | None, activity: str, afterwards: Callable[[], None]
    ) -> None:
        self._mailbox = mailbox
        self._work = work
        self._peer = peer
        self._activity = activity
        self._afterwards = afterwards
        self._error: _errors.Error | None = None
        self._waiter = threading.Thread(target=self._wait, name="anyccl-message", daemon=True)
        self._started = threading.Lock()

    def done(self) -> bool:
        if self._started.acquire(blocking=False):
            self._mailbox.waiters.add(self._waiter)
            self._waiter.start()
        return self._work is None

    def wait(self) -> int:
        if not self.done():
            Stopwatch().join(self._waiter, self._mailbox.timeout)
        if not self.done():
            raise _errors.TimeoutError(
                f"timed out after {self._mailbox.timeout:g} s in {self._activity}", _ranks(self._peer)
            )
        if self._error is not None:
            raise self._error
        assert self._peer is not None
        return self._peer

    def _wait(self) -> None:
        try:
            with _translated(self._activity, self._peer):
                self._work.wait(NO_DEADLINE)  # A timeout inside Gloo would close all its connections.
            if self._peer is None:
                self._peer = self._work._source_rank()
            self._afterwards()
        except _errors.Error as error:
            self._error = error
        finally:
            self._work = None
            self._mailbox.waiters.discard(self._waiter)


class GlooMailbox:
    """Offers the methods of anyccl.Mailbox that the process group uses, for ranks on several hosts."""

    def __init__(self, gloo: Any, timeout: float) -> None:
        self.timeout = timeout
        self.waiters: set[threading.Thread] = set()
        self._gloo = gloo

    def send(self, array: Tensor, peer: int, tag: int) -> GlooRequest:
        self._check_peer(peer)
        data, activity = as_bytes(array), f"a send to rank {peer} with tag {tag}"
        with _translated(activity, peer):
            return GlooRequest(self, self._gloo.send([data], peer, tag), peer, activity, lambda: None)

    def recv(self, array: Tensor, peer: int | None, tag: int) -> GlooRequest:
        if peer is not None:
            self._check_peer(peer)
        data = as_bytes(array)
        activity = f"a receive from {'any rank' if peer is None else f'rank {peer}'} with tag {tag}"
        with _translated(activity, peer):
            work = self._gloo.recv_anysource([data], tag) if peer is None else self._gloo.recv([data], peer, tag)
        return GlooRequest(self, work, peer, activity, lambda: write_bytes(array, data))

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds

    def abort(self) -> None:
        """Ends the waiting threads. One that returned from Gloo while Python finalises would crash the process."""
        if not self.waiters:
            return
        close_connections(self._gloo)
        deadline = time.monotonic() + 1
        for waiter in list(self.waiters):
            waiter.join(max(deadline - time.monotonic(), 0))

    close = abort

    def _check_peer(self, peer: int) -> None:
        if peer == self._gloo.rank() or not 0 <= peer < self._gloo.size():
            raise _errors.InvalidArgumentError(f"{peer} is not another rank of this group")
