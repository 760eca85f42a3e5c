"""Runs a process group's calls on GPU tensors.

Blocking calls use the current stream, and asynchronous ones use a stream of our own.
"""

import collections
import threading
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from anyccl import _native
from anyccl._communicator import Communicator
from anyccl._errors import Error
from anyccl.torch._work import NO_TIMEOUT, Work, wait_at_most


class GpuRunner:
    def __init__(self, comm: Communicator, device: torch.device) -> None:
        self.comm = comm
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self._in_use_lock = threading.RLock()
        # PyTorch's allocator does not know that our stream uses a call's tensors. So references to them are kept here
        # until the call has finished, or until the caller's stream has been made to wait for it.
        self._in_use: collections.deque[tuple[torch.cuda.Event, list[object]]] = collections.deque()
        self._fault_was_raised = False

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        try:
            _native.run_locked(self.comm._native, call, self.comm, *arguments)
        except Error:
            self.check()
            raise

    def start(self, result: Sequence[Tensor], call: Callable[..., object], *arguments: Any) -> Work:
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            self.run(call, *arguments)
            work = StreamWork(self, result, arguments)
            if not torch.cuda.is_current_stream_capturing():
                with self._in_use_lock:
                    while self._in_use and self._in_use[0][0].query():
                        self._in_use.popleft()
                    self._in_use.append((work.event, work.arguments))
        return work

    def wait(self) -> None:
        for stream in (self.stream, torch.cuda.current_stream(self.device)):
            try:
                self.comm.wait(stream)
            finally:
                self.check()

    def check(self) -> None:
        try:
            # A forked worker ends by os._exit(), which `comm.check` would take for a crash.
            self.comm._native.raise_known_fault()
        except Error:
            self._fault_was_raised = True
            raise

    def drain(self, grace: float | None) -> None:
        """Waits for the queued calls, for `grace` seconds or else until their deadline, and warns of a new fault."""
        known = self._fault_was_raised or self.comm._faults.has_raised
        try:
            if grace is not None:
                self.comm.set_timeout(grace)
            self.wait()
        except Error as error:
            if not known:
                warnings.warn(f"the last results on {self.device} may be wrong: {error}", RuntimeWarning, stacklevel=1)
        self._in_use.clear()


class StreamWork(Work):
    """An asynchronous call on a GPU.

    As with PyTorch's NCCL back end, `wait` blocks the current stream, not the host.
    """

    def __init__(self, runner: GpuRunner, result: Sequence[Tensor], arguments: Sequence[object]) -> None:
        super().__init__(result)
        self.event = runner.stream.record_event()
        self._runner = runner
        self.arguments = list(arguments)

    def is_completed(self) -> bool:
        return bool(self.event.query())

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if timeout:
            wait_at_most(timeout, self.event.query)
        self._runner.check()
        torch.cuda.current_stream(self._runner.device).wait_event(self.event)
        self.arguments.clear()
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        self._runner.check()
        future: torch.futures.Future[Any] = torch.futures.Future(devices=[self._runner.device])
        with torch.cuda.stream(self._runner.stream):
            future.set_result(self.result())
        return future
