"""The Work objects that PyTorch gets for asynchronous calls."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from anyccl import _errors
from anyccl._stopwatch import Stopwatch

NO_TIMEOUT = timedelta(0)


class Work(dist.Work):
    """The base class of our Work objects. By itself it stands for a call that has already succeeded."""

    def __init__(self, result: Sequence[Tensor]) -> None:
        super().__init__()
        self._result = result

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        if self.is_completed():
            try:
                self.wait()
            except Exception as error:
                return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        return list(self._result)

    def get_future(self) -> torch.futures.Future[Any]:
        promise = Promise()

        def settle() -> None:
            try:
                self.wait()
            except Exception as error:
                promise.settle(error)
            else:
                promise.settle(self.result())

        if self.is_completed():
            settle()
        else:
            threading.Thread(target=settle, name="anyccl-future", daemon=True).start()
        return promise.future


DONE = Work(())


class Promise:
    def __init__(self) -> None:
        self._source: torch.futures.Future[Any] = torch.futures.Future()
        # `set_exception` only stores a value that Python later raises, so PyTorch's C++ would see a success. It does
        # see a failure when a callback raises, so the future that is handed out is that of a callback.
        self.future = self._source.then(lambda source: source.value())

    def settle(self, outcome: list[Tensor] | Exception) -> None:
        if self._source.done():
            return
        if isinstance(outcome, Exception):
            self._source.set_exception(outcome)
        else:
            self._source.set_result(outcome)


class AllWork(Work):
    def __init__(self, works: Sequence[Work]) -> None:
        super().__init__([tensor for work in works for tensor in work.result()])
        self._works = works

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)


def wait_at_most(timeout: timedelta, is_completed: Callable[[], bool]) -> None:
    if not Stopwatch().poll(is_completed, timeout.total_seconds()):
        raise _errors.TimeoutError(
            f"wait() timed out after {timeout.total_seconds():g} s; the call goes on under its process group's deadline"
        )
