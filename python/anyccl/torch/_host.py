"""Runs a process group's collectives on CPU tensors, in the order in which they were called."""

import collections
import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor

from anyccl import _native
from anyccl._communicator import Communicator
from anyccl._errors import AbortedError, InvalidArgumentError, UnsupportedError
from anyccl._stopwatch import Stopwatch
from anyccl.torch._work import NO_TIMEOUT, Promise, Work, reentered, wait_timed_out


class HostRunner:
    """Runs blocking calls in the caller's thread, and asynchronous ones in a background thread.

    A thread that would only wait for the background thread runs the queued calls itself.

    A future's callback, such as a hook of DDP's, may make a call and wait for it. All ranks must put that call at the
    same position in their order of calls, however early the future completed on each. So it runs at once, after exactly
    those calls that had been made when the future was requested.
    """

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.newest = 0  # The number of the last asynchronous call.
        # The error of an asynchronous call that was refused, until the program has seen it.
        self.unreported_error: Exception | None = None
        self._drained = False
        self.reset_thread_state()

    def reset_thread_state(self) -> None:
        self._queued: collections.deque[QueuedWork] = collections.deque()
        self._call_guard = threading.RLock()
        # The thread that is in the middle of a call. A signal handler must not make or wait for another call there.
        self.calling_thread: int | None = None
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._callbacks: _Callbacks | None = None

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        with self._call_guard:
            if self.calling_thread is not None:
                raise reentered()
            if self._queued:
                self._run_queued(self.newest if self._callbacks is None else self._callbacks.after)
            if self.unreported_error is not None:
                self._raise_unreported()
            try:
                self.calling_thread = threading.get_ident()
                call(self.comm, *arguments)
            finally:
                self.calling_thread = None

    def start(self, result: Sequence[Tensor], call: Callable[..., object], *arguments: Any) -> Work:
        if self.unreported_error is not None:
            self._raise_unreported()
        callbacks = self._callbacks
        if self._drained or (callbacks is not None and callbacks.thread == threading.get_ident()):
            self.run(call, *arguments)
            return Work(result)
        self.newest += 1
        work = QueuedWork(self, result, lambda: call(self.comm, *arguments))
        self._queued.append(work)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="anyccl-collectives", daemon=True)
            self._thread.start()
        self._wake.put(True)
        return work

    def run_in_this_thread(self, work: "QueuedWork") -> None:
        """Runs the queued calls up to `work`, unless another thread is already running calls."""
        if self._call_guard.acquire(blocking=False):
            try:
                self._run_queued(work.number)
            finally:
                self._call_guard.release()

    def drain(self, grace: float | None) -> None:
        """Ends the background thread, after which calls run in their caller's thread.

        Queued calls get `grace` seconds to finish, or with None until their deadline. After that they are aborted.
        """
        thread, self._thread, self._drained = self._thread, None, True
        self._wake.put(False)
        if thread is None or thread is threading.current_thread():
            return
        try:
            thread.join() if grace is None else Stopwatch().join(thread, grace)
        finally:
            if thread.is_alive():
                self.comm.abort()
                thread.join(2)

    def _raise_unreported(self) -> None:
        error, self.unreported_error = self.unreported_error, None
        if error is not None:
            raise type(error)(f"an earlier asynchronous call was refused: {error}")

    def _serve(self) -> None:
        _native.interrupt_on_ctrl_c()
        while self._wake.get():
            if self._queued:
                with self._call_guard:
                    self._run_queued(self.newest)

    def _run_queued(self, last: int) -> None:
        while self._queued and self._queued[0].number <= last:
            self._execute(self._queued.popleft())

    def _execute(self, work: "QueuedWork") -> None:
        error: Exception | None = None
        try:
            self.calling_thread = threading.get_ident()
            work.call()
        except (InvalidArgumentError, UnsupportedError) as refusal:
            error = self.unreported_error = refusal
        except Exception as failure:
            error = failure
        except BaseException:
            error = AbortedError("the call was interrupted")
            raise
        finally:
            self.calling_thread = None
            if promise := work.finish(error):
                outer, self._callbacks = self._callbacks, _Callbacks(threading.get_ident(), work.callbacks_after)
                try:
                    promise.settle(work.outcome())
                finally:
                    self._callbacks = outer


class _Callbacks(NamedTuple):
    """The thread that is running a future's callbacks, and the number of the call that their own calls follow."""

    thread: int
    after: int


class QueuedWork(Work):
    _state_lock = threading.Lock()

    def __init__(self, runner: HostRunner, result: Sequence[Tensor], call: Callable[[], object]) -> None:
        super().__init__(result)
        self.call = call
        self.number = self.callbacks_after = runner.newest
        self._runner = runner
        self._done = False
        self._error: Exception | None = None
        self._promise: Promise | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self, error: Exception | None) -> Promise | None:
        del self.call  # This drops the references to the inputs.
        with self._state_lock:
            self._error, self._done, promise = error, True, self._promise
        self._unfinished.release()
        return promise

    def outcome(self) -> list[Tensor] | Exception:
        if self._error is None:
            return self.result()
        if self._runner.unreported_error is self._error:
            self._runner.unreported_error = None
        return self._error

    def is_completed(self) -> bool:
        return self._done

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if not self._done and self._runner.calling_thread == threading.get_ident():
            raise reentered()
        if not self._done and not timeout:
            self._runner.run_in_this_thread(self)
        if not self._done:
            try:
                finished = self._take_when_finished(timeout)
            except KeyboardInterrupt:
                self._runner.comm.abort()
                raise
            if not finished:
                raise wait_timed_out(timeout)
            self._unfinished.release()
        if isinstance(outcome := self.outcome(), Exception):
            raise outcome
        return True

    def _take_when_finished(self, timeout: timedelta) -> bool:
        if not timeout:
            return self._unfinished.acquire()
        return Stopwatch().wait(lambda seconds: self._unfinished.acquire(timeout=seconds), timeout.total_seconds())

    def get_future(self) -> torch.futures.Future[Any]:
        promise = Promise()
        with self._state_lock:
            if not self._done:
                self._promise, self.callbacks_after = self._promise or promise, self._runner.newest
                return self._promise.future
        promise.settle(self.outcome())
        return promise.future
