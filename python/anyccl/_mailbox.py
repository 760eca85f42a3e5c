import contextlib
import threading
from collections import deque
from typing import Any

from anyccl import _native
from anyccl._errors import AbortedError, Error, InvalidArgumentError

_ANY_RANK = -1
# Each post checks this many dropped requests. That is more than the one that it can add, so the backlog shrinks, while
# checking all of them would take quadratic time.
_DROPPED_CHECKED_PER_POST = 8


class Request:
    """A send or receive in progress.

    Leave its array alone until it is done. If the request is dropped, the message still goes through.
    """

    def __init__(self, mailbox: "Mailbox", ticket: int) -> None:
        self._mailbox = mailbox
        self._ticket = ticket
        self._outcome: int | Error | None = None
        self._waiting = threading.RLock()
        self._finishing = False  # Under the lock, only a signal handler that interrupts the wait can see this set.

    def __del__(self) -> None:
        if self._outcome is None:
            self._mailbox._dropped.append(self._ticket)

    def done(self) -> bool:
        """Returns whether the request has succeeded or failed. `wait` then tells which."""
        if self._outcome is None and self._waiting.acquire(blocking=False):
            try:
                if self._outcome is None and not self._finishing and self._mailbox._native.test(self._ticket):
                    self._finish()
            finally:
                self._waiting.release()
        return self._outcome is not None

    def wait(self) -> int:
        """Waits under the deadline, and returns the rank at the other end."""
        with self._waiting:
            outcome = self._finish() if self._outcome is None else self._outcome
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _finish(self) -> int | Error:
        if self._finishing:
            raise InvalidArgumentError("wait: this thread is already waiting for the request")
        try:
            self._finishing = True
            self._outcome = self._mailbox._native.wait(self._ticket)
        except Error as error:
            self._outcome = error
        except BaseException:
            self._outcome = AbortedError("the wait for this message was interrupted")
            raise
        return self._outcome


class Mailbox:
    """Carries tagged messages in the background, and comes from `Communicator.mailbox`.

    Any thread may use it. Its faults do not affect the communicator.
    """

    def __init__(self, native: _native.Mailbox) -> None:
        self._native = native
        self._dropped: deque[int] = deque()

    def __enter__(self) -> "Mailbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, array: Any, peer: int, tag: int = 0) -> Request:
        return self._post(True, array, peer, tag)

    def recv(self, array: Any, peer: int | None = None, tag: int = 0) -> Request:
        """Takes the oldest message with this tag from `peer`, by default from any rank."""
        return self._post(False, array, _ANY_RANK if peer is None else peer, tag)

    def set_timeout(self, seconds: float | None) -> None:
        self._native.set_timeout(seconds or 0.0)

    def abort(self) -> None:
        self._native.abort()

    def close(self) -> None:
        """Releases the mailbox. If one of its sends is unfinished, this aborts the mailbox on all ranks."""
        self._native.close()

    def _post(self, sends: bool, array: Any, peer: int, tag: int) -> Request:
        if self._dropped:
            with contextlib.suppress(IndexError):  # Another thread may take the last ticket first.
                for _ in range(min(len(self._dropped), _DROPPED_CHECKED_PER_POST)):
                    # A finished request releases its array. An unfinished one is dropped again, and so rejoins the
                    # queue.
                    Request(self, self._dropped.popleft()).done()
        return Request(self, self._native.post(sends, array, peer, tag))
