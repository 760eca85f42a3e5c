"""Gloo as libanyccl's transport, for the collectives of CPU ranks on several hosts."""

import contextlib
import queue
import threading
import time
from datetime import timedelta
from typing import Any

import torch

from anyccl import _native
from anyccl.torch._gloo import NO_DEADLINE, close_connections

_NOTICE_TAG = 16
_SECONDS_FOR_NOTICES = 0.2


class GlooTransport:
    """Carries the messages that src/python/transport.cpp hands it.

    Gloo tells that a message has finished only through a wait, so a thread waits for each in turn.
    """

    name = "Gloo"

    def __init__(self, gloo: Any) -> None:
        self.progress = _native.TransportProgress()
        self._gloo = gloo
        self._notice = gloo.recv_anysource([torch.frombuffer(self.progress.notice(), dtype=torch.uint8)], _NOTICE_TAG)
        self._posted: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._waiter = threading.Thread(target=self._wait_for_each, name="anyccl-gloo", daemon=True)

    def post(self, sends: bool, peer: int, tag: int, memory: memoryview) -> None:
        if self._waiter.ident is None:
            self._waiter.start()
        data = torch.frombuffer(memory, dtype=torch.uint8)
        try:
            self._posted.put((self._gloo.send if sends else self._gloo.recv)([data], peer, tag))
        except RuntimeError:  # The connection has closed.
            self._posted.put(None)

    def send_notice(self, notice: bytes, peers: list[int]) -> None:
        data, sends = torch.frombuffer(bytearray(notice), dtype=torch.uint8), []
        for peer in peers:
            with contextlib.suppress(RuntimeError):
                sends.append(self._gloo.send([data], peer, _NOTICE_TAG))
        # A rank takes only one notice. A wait that times out closes all connections, which are of no more use anyway.
        deadline = time.monotonic() + _SECONDS_FOR_NOTICES
        for send in sends:
            with contextlib.suppress(RuntimeError):
                send.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))

    def cancel(self) -> None:
        close_connections(self._gloo)
        self._posted.put(None)
        if self._waiter.is_alive():
            self._waiter.join(1)

    def _wait_for_each(self) -> None:
        with contextlib.suppress(RuntimeError):
            while (work := self._posted.get()) is not None:
                work.wait(NO_DEADLINE)
                self.progress.note_finished()
        self.progress.note_lost()
