"""Runs a process group's collectives on CPU tensors. libanyccl keeps them in order; anyccl/requests.h says how."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from anyccl import _native
from anyccl._communicator import Communicator
from anyccl._errors import AbortedError, Error, InvalidArgumentError, UnsupportedError
from anyccl.torch._work import NO_TIMEOUT, Promise, Work, wait_at_most


class HostRunner:
    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.bridge = _native.TorchBridge(comm._native)
        # The error of an asynchronous call that was refused, until the program has seen it.
        self._unreported: Exception | None = None
        self._drained = False

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        _native.run_locked(self.comm._native, self._run_now, call, arguments)

    def start(self, result: Sequence[Tensor], call: Callable[..., object], *arguments: Any) -> Work:
        if self._unreported is not None:
            self._raise_unreported()
        if self._drained:
            self.run(call, *arguments)
            return Work(result)
        return _FunctionWork(self, result, lambda: call(self.comm, *arguments))

    def drain(self, grace: float | None) -> None:
        """Finishes the posted calls, after which calls run in their caller's thread.

        They get `grace` seconds, or with None until their deadline. After that they are aborted.
        """
        self._drained = True
        self.bridge.divert(True)
        _native.flush(self.comm._native, grace or 0.0)

    def note_refusal(self, error: Exception | None) -> None:
        self._unreported = error
        self.bridge.divert(error is not None or self._drained)

    def note_reported(self, error: Exception) -> None:
        if self._unreported is error:
            self.note_refusal(None)

    def _run_now(self, call: Callable[..., object], arguments: Sequence[Any]) -> None:
        if self._unreported is not None:
            self._raise_unreported()
        call(self.comm, *arguments)

    def _raise_unreported(self) -> None:
        if (error := self._unreported) is not None:
            self.note_refusal(None)
            raise type(error)(f"an earlier asynchronous call was refused: {error}")


class PostedWork(Work):
    """A collective that has been posted on the host's communicator."""

    _future_lock = threading.Lock()

    def __init__(self, request: _native.Request, result: Sequence[Tensor]) -> None:
        super().__init__(result)
        self._request = request
        self._promise: Promise | None = None

    def is_completed(self) -> bool:
        return self._request.done()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if timeout:
            wait_at_most(timeout, self.is_completed)
        self._request.wait()
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        promise = Promise()
        with self._future_lock:
            if self._promise is not None:
                return self._promise.future
            self._promise = promise
        self._request.set_callback(lambda: promise.settle(self.exception() or self.result()))
        return promise.future


class _PostedFunction:
    """Remembers how a function ended. It does not refer to its Work, so that dropping that frees the tensors."""

    def __init__(self, runner: HostRunner, call: Callable[[], object]) -> None:
        self.runner = runner
        self.error: Exception | None = None
        self.has_run = False
        self._call = call

    def __call__(self) -> None:
        try:
            self._call()
        except (InvalidArgumentError, UnsupportedError) as refusal:
            self.error = refusal
            self.runner.note_refusal(refusal)
        except Exception as failure:
            self.error = failure
            self.runner.comm.abort()  # The later calls would meet the wrong ones of the peers.
        except BaseException:  # The native module aborts the communicator.
            self.error = AbortedError("the call was interrupted")
            raise
        finally:
            del self._call  # This drops the references to the inputs.
            self.has_run = True


class _FunctionWork(PostedWork):
    def __init__(self, runner: HostRunner, result: Sequence[Tensor], call: Callable[[], object]) -> None:
        self._function = _PostedFunction(runner, call)
        super().__init__(_native.post_function(runner.comm._native, self._function), result)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        function = self._function
        try:
            super().wait(timeout)
        except Error:
            if not function.has_run:  # Otherwise it knows better whether the fault came in time to harm it.
                raise
        if not function.has_run:
            raise AbortedError("the call did not run, because it was interrupted or Python is exiting")
        if function.error is not None:
            function.runner.note_reported(function.error)
            raise function.error
        return True
