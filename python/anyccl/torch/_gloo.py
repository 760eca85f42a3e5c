"""Gloo as the network between hosts: bytes in, anyccl's errors out."""

import contextlib
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore

from anyccl import _errors

_INTERRUPT_CHECK = timedelta(milliseconds=100)


def connect(store: Any, prefix: str, rank: int, size: int, timeout: float) -> Any:
    if not dist.is_gloo_available():
        raise _errors.UnavailableError("the ranks are on several hosts, and this PyTorch has no Gloo to join them")
    return dist.ProcessGroupGloo(PrefixStore(prefix, store), rank, size, timedelta(seconds=timeout))


def as_bytes(tensor: Tensor) -> Tensor:
    """A view if the tensor is contiguous, and else a copy."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided([flat.numel()], [1]).view(torch.uint8)


def write_bytes(tensor: Tensor, data: Tensor) -> None:
    """Puts what `as_bytes` gave back where it came from."""
    if tensor.numel() != 0 and data.data_ptr() != tensor.data_ptr():
        with torch.inference_mode():
            tensor.copy_(data.view(tensor.dtype).view(tensor.shape))


def translate(error: RuntimeError, activity: str) -> _errors.Error:
    timed_out = "timed out" in str(error).lower() or "timeout" in str(error).lower()
    what = "a rank on another host did not come in time" if timed_out else "lost a rank on another host"
    return (_errors.TimeoutError if timed_out else _errors.PeerLostError)(f"{what}, in {activity}. Gloo says: {error}")


def finish(work: Any, check: Callable[[], None]) -> None:
    """Waits for a collective. Gloo's own wait is deaf to signals, so this one comes up for them, and for `check`."""
    while not work.is_completed():
        with contextlib.suppress(RuntimeError):
            work.wait(_INTERRUPT_CHECK)
        check()
    work.wait()


class GlooRequest:
    """Gloo learns of a message's end only in a wait that nothing can interrupt, so a thread does that."""

    def __init__(self, work: Any, peer: int | None, activity: str, afterwards: Callable[[], None]) -> None:
        self._work = work
        self._peer = peer
        self._activity = activity
        self._afterwards = afterwards
        self._error: _errors.Error | None = None
        self._waiter = threading.Thread(target=self._wait, name="anyccl-message", daemon=True)
        self._started = threading.Lock()

    def done(self) -> bool:
        if self._started.acquire(blocking=False):
            self._waiter.start()
        return self._work is None

    def wait(self) -> int:
        if not self.done():
            self._waiter.join()
        if self._error is not None:
            raise self._error
        assert self._peer is not None
        return self._peer

    def _wait(self) -> None:
        try:
            self._work.wait()
            if self._peer is None:
                self._peer = self._work._source_rank()
            self._afterwards()
        except RuntimeError as error:
            self._error = translate(error, self._activity)
            self._error.ranks = () if self._peer is None else (self._peer,)
        self._work = None


class GlooMailbox:
    """Has the part of anyccl.Mailbox that the back end uses."""

    def __init__(self, gloo: Any) -> None:
        self._gloo = gloo

    def send(self, array: Tensor, peer: int, tag: int) -> GlooRequest:
        work = self._gloo.send([as_bytes(array)], peer, tag)
        return GlooRequest(work, peer, f"a send to rank {peer} with tag {tag}", lambda: None)

    def recv(self, array: Tensor, peer: int | None, tag: int) -> GlooRequest:
        data = as_bytes(array)
        work = self._gloo.recv_anysource([data], tag) if peer is None else self._gloo.recv([data], peer, tag)
        source = "any rank" if peer is None else f"rank {peer}"
        return GlooRequest(work, peer, f"a receive from {source} with tag {tag}", lambda: write_bytes(array, data))

    def set_timeout(self, seconds: float) -> None:
        self._gloo.set_timeout(timedelta(seconds=seconds))

    def abort(self) -> None:
        self._gloo.abort()

    def close(self) -> None:
        self._gloo.shutdown()
