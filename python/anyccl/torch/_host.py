"""Runs a process group's collectives on CPU tensors, in the order in which they were called."""

import collections
import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from anyccl._errors import AbortedError
from anyccl.torch._collectives import Collectives
from anyccl.torch._work import NO_TIMEOUT, Promise, Work, wait_timed_out


class HostRunner:
    """A thread runs asynchronous calls. Whoever would only wait for that thread runs them instead."""

    def __init__(self, comm: Collectives) -> None:
        self.comm = comm
        self.forget_threads()

    def forget_threads(self) -> None:
        self._queued: collections.deque[QueuedWork] = collections.deque()
        self._turn = threading.RLock()
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._in_callbacks: int | None = None  # The thread that is completing a future.

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        with self._turn:
            if self._queued and self._in_callbacks is None:
                self._run_queued()
            call(self.comm, *arguments)

    def start(self, result: Sequence[Tensor], call: Callable[..., object], *arguments: Any) -> Work:
        work = QueuedWork(self, result, lambda: call(self.comm, *arguments))
        # A future's callback, such as a hook of DDP's, may wait for a call that it makes. Running that at once also
        # gives it the same place in the order on every rank, however early the future was complete.
        if self._in_callbacks == threading.get_ident():
            self._execute(work)
            return work
        self._queued.append(work)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="anyccl-collectives", daemon=True)
            self._thread.start()
        self._wake.put(True)
        return work

    def lend_a_hand(self, work: "QueuedWork") -> None:
        if self._turn.acquire(blocking=False):
            try:
                self._run_queued(until=work)
            finally:
                self._turn.release()

    def close(self, grace: float | None) -> None:
        """Gives queued calls that many seconds, or else their deadline."""
        thread = self._thread if self._thread is not threading.current_thread() else None
        self._wake.put(False)
        try:
            if thread is not None:
                thread.join(grace)
        finally:
            self.comm.close()
        if thread is not None:
            thread.join(2)

    def _serve(self) -> None:
        while self._wake.get():
            if self._queued:
                with self._turn:
                    self._run_queued()
        self._thread = None

    def _run_queued(self, until: "QueuedWork | None" = None) -> None:
        while self._queued and not (until is not None and until.is_completed()):
            self._execute(self._queued.popleft())

    def _execute(self, work: "QueuedWork") -> None:
        error: Exception | None = None
        try:
            work.call()
        except Exception as failure:
            error = failure
        except BaseException:
            error = AbortedError("the call was interrupted")
            raise
        finally:
            outer, self._in_callbacks = self._in_callbacks, threading.get_ident()
            try:
                work.finish(error)
            finally:
                self._in_callbacks = outer


class QueuedWork(Work):
    _state_lock = threading.Lock()

    def __init__(self, runner: HostRunner, result: Sequence[Tensor], call: Callable[[], object]) -> None:
        super().__init__(result)
        self.call = call
        self._runner = runner
        self._done = False
        self._error: Exception | None = None
        self._promise: Promise | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self, error: Exception | None) -> None:
        del self.call  # It holds the inputs.
        with self._state_lock:
            self._error, self._done, promise = error, True, self._promise
        self._unfinished.release()
        if promise is not None:
            promise.settle(error or self.result())

    def is_completed(self) -> bool:
        return self._done

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if not self._done and not timeout:
            self._runner.lend_a_hand(self)
        if not self._done:
            try:
                finished = self._unfinished.acquire(timeout=timeout.total_seconds() if timeout else -1)
            except KeyboardInterrupt:
                self._runner.comm.abort()
                raise
            if not finished:
                raise wait_timed_out(timeout)
            self._unfinished.release()
        if self._error is not None:
            raise self._error
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        promise = Promise()
        with self._state_lock:
            if not self._done:
                self._promise = self._promise or promise
                return self._promise.future
        promise.settle(self._error or self.result())
        return promise.future
