"""Point-to-point calls."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from torch import Tensor

import anyccl
from anyccl import _native
from anyccl._stopwatch import Stopwatch
from anyccl.torch._collectives import copy_all
from anyccl.torch._gloo import GlooMailbox, GlooRequest
from anyccl.torch._work import NO_TIMEOUT, Work, wait_at_most


class Message(NamedTuple):
    sends: bool
    tensor: Tensor
    peer: int


def exchange(comm: anyccl.Communicator, messages: Sequence[Message]) -> None:
    with anyccl.group():
        for sends, tensor, peer in messages:
            (comm.send if sends else comm.recv)(tensor, peer)


class HostMessages:
    """Sends and receives tagged messages. A GPU tensor goes through a copy on the host, because NCCL has no tags."""

    def __init__(self, mailbox: anyccl.Mailbox | GlooMailbox, bridge: _native.TorchBridge) -> None:
        self.mailbox = mailbox
        self._bridge = bridge
        if isinstance(mailbox, anyccl.Mailbox):
            bridge.set_mailbox(mailbox._native)
        self._open_sends: set[MessageWork] = set()
        self._prune_at = 16

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work:
        work = MessageWork(self.mailbox.send(tensor if tensor.is_cpu else tensor.cpu(), peer, tag), tensor, None)
        if len(self._open_sends) >= self._prune_at:
            self._open_sends -= {send for send in list(self._open_sends) if send.is_completed()}
            self._prune_at = 16 + 2 * len(self._open_sends)
        self._open_sends.add(work)
        work.registry = self._open_sends
        return work

    def recv(self, tensor: Tensor, peer: int | None, tag: int) -> Work:
        on_host = None if tensor.is_cpu else tensor.new_empty(tensor.shape, device="cpu")
        return MessageWork(self.mailbox.recv(tensor if on_host is None else on_host, peer, tag), tensor, on_host)

    def drain(self, grace: float) -> None:
        """Waits up to `grace` seconds for the sends that nobody has waited for."""
        stopwatch = Stopwatch()
        for send in list(self._open_sends):
            stopwatch.poll(send.is_completed, grace)
        self._open_sends.clear()
        stopwatch.poll(lambda: not self._bridge.has_open_sends(), grace)
        if isinstance(self.mailbox, GlooMailbox):
            self.mailbox.abort()


class MessageWork(Work):
    def __init__(
        self, request: anyccl.Request | _native.Request | GlooRequest, tensor: Tensor, on_host: Tensor | None
    ) -> None:
        super().__init__([tensor])
        self.registry: set[MessageWork] | None = None
        self._request = request
        self._on_host = on_host

    def is_completed(self) -> bool:
        done = self._request.done()
        if done and self._on_host is not None:
            self._bring_to_gpu()
        return done

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if timeout:
            wait_at_most(timeout, self.is_completed)
        self._request.wait()
        if self._on_host is not None:
            self._bring_to_gpu()
        if self.registry is not None:
            self.registry.discard(self)
        return True

    def source_rank(self) -> int:
        return self._request.wait()

    _source_rank = source_rank

    def _bring_to_gpu(self) -> None:
        on_host, self._on_host = self._on_host, None
        if on_host is not None:
            copy_all(self._result, [on_host])
