"""Raises the fault of queued GPU work in the program, before the program can use that work's results.

A thread that reads a result waits for the GPU in its framework's native code, which knows nothing of faults. So while
libanyccl still holds the GPU's work back, the thread gets an asynchronous exception, which Python raises as soon as
that native code returns. src/python/faults.cpp brings the fault here.

Each thread should get a fault once. Whenever one is raised, in either way, `note_raised` records that for the thread
and counts it. `_native.raise_in_thread` does nothing if the count has changed since the caller looked at the records.
"""

import dis
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from anyccl import _errors, _native

_POLICIES = ("raise-or-exit", "raise", "defer")
_REFUSALS = (_errors.InvalidArgumentError, _errors.UnsupportedError, _errors.UnavailableError)
# One lost rank ends all the communicators that it was in. Their faults count as one if they come within these seconds.
_SAME_CAUSE_WITHIN = 2.0
# The functions of PyTorch and CuPy in which a thread typically waits for a result.
_GPU_WAITS = frozenset({"item", "cpu", "tolist", "synchronize", "_cuda_synchronize", "replay", "asnumpy"})


class _Raised(NamedTuple):
    number: int
    kind: type[_errors.Error]
    message: str
    time: float


_last_raised: "weakref.WeakKeyDictionary[threading.Thread, _Raised]" = weakref.WeakKeyDictionary()
_gpu_users: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
_asynchronous: "weakref.WeakSet[BaseException]" = weakref.WeakSet()
_pending: dict[int, type[_errors.Error]] = {}  # The kind of fault that each thread has been given and not yet raised.


def policy() -> str:
    name = os.environ.get("ANYCCL_ON_FAULT", "").strip() or _POLICIES[0]
    if name not in _POLICIES:
        raise _errors.InvalidArgumentError(f"ANYCCL_ON_FAULT is '{name}'; expected one of {', '.join(_POLICIES)}")
    return name


class FaultWatch:
    """Knows which threads use one communicator, and gives them its fault."""

    def __init__(self, comm: _native.Communicator) -> None:
        self.has_raised = False
        # For each thread that has queued work, the number of faults that the process had raised by its last call.
        self._users: dict[threading.Thread, int] = {}
        self._last_user = _responsible_thread()
        self._created_at = _native.faults_raised()
        self._dismissed: set[threading.Thread] = set()
        if comm.device != "cpu" and policy() != "defer":
            comm.watch_faults(self, policy() == "raise-or-exit")

    def note_use(self) -> bool:
        """Notes that this thread queues work. Returns whether the main thread is the only one to do so."""
        thread = self._last_user = _responsible_thread()
        _gpu_users.add(thread)
        self._users = {user: at for user, at in self._users.items() if _is_running(user)}
        self._users[thread] = _native.faults_raised()
        return list(self._users) == [threading.main_thread()]

    def dismiss(self) -> None:
        """Notes that this thread is ending the communicator itself, and so needs no error."""
        self._dismissed.add(_responsible_thread())

    def deliver(self, status: int, message: str, ranks: Iterable[int]) -> None:
        """Gives the fault to all threads that may use its results. It is raised here if this is one of them."""
        error = _errors.from_status(status, message, ranks)
        _watch_for_ignored_faults()
        users = dict(self._users) or {self._last_user: self._created_at}
        # A thread that has ended without hearing of the fault has left its results to the others.
        if not _is_running(self._last_user) and not self._knows(self._last_user, users[self._last_user], error):
            users.setdefault(threading.main_thread(), users[self._last_user])
        for reader in _threads_waiting_for_gpu():
            users.setdefault(reader, self._created_at)
        for thread in sorted(users, key=lambda user: user.ident == threading.get_ident()):
            self._raise_in(thread, users[thread], error)

    def _knows(self, thread: threading.Thread, last_call: int, error: _errors.Error) -> bool:
        if thread in self._dismissed:
            return True
        last = _last_raised.get(thread)
        if last is None or last.number <= last_call or last.kind is not type(error):
            return False
        return last.message == str(error) or time.monotonic() - last.time < _SAME_CAUSE_WITHIN

    def _raise_in(self, thread: threading.Thread, last_call: int, error: _errors.Error) -> None:
        # Python takes only a class as an asynchronous exception, and calls it in the thread that raises it.
        def create(*_: object) -> _errors.Error:
            raised = type(error)(str(error), error.ranks)
            _asynchronous.add(raised)
            self.has_raised = True
            _pending.pop(threading.get_ident(), None)
            note_raised(raised)
            return raised

        exception = type(type(error).__name__, (type(error),), {"__new__": create, "__module__": "anyccl"})
        while thread.ident is not None and _is_running(thread):
            count = _native.faults_raised()
            if self._knows(thread, last_call, error):
                return
            _pending[thread.ident] = type(error)
            if _native.raise_in_thread(thread.ident, exception, count):
                return
            _pending.pop(thread.ident, None)


def note_raised(error: _errors.Error) -> None:
    """Notes that this thread is about to raise `error`."""
    if isinstance(error, _REFUSALS):
        return
    thread = _responsible_thread()
    _last_raised[thread] = _Raised(_native.faults_raised() + 1, type(error), str(error), time.monotonic())
    _native.count_raised_fault()
    if thread.ident is not None and _pending.get(thread.ident) is type(error):
        _pending.pop(thread.ident, None)
        _native.cancel_raise_in_thread(thread.ident)


def error_of_call(status: int, message: str, ranks: Iterable[int]) -> _errors.Error:
    """Returns the exception for a call of libanyccl that has failed."""
    error = _errors.from_status(status, message, ranks)
    note_raised(error)
    return error


def _is_running(thread: threading.Thread) -> bool:
    """The main thread no longer counts as alive while it runs the exit handlers."""
    return thread is threading.main_thread() or thread.is_alive()


def _python_threads() -> dict[int | None, threading.Thread]:
    return {t.ident: t for t in threading.enumerate() if not isinstance(t, threading._DummyThread)}


def _responsible_thread() -> threading.Thread:
    """A framework's own thread, such as autograd's, works for the main thread and passes its errors on to it."""
    return _python_threads().get(threading.get_ident()) or threading.main_thread()


def _threads_waiting_for_gpu() -> list[threading.Thread]:
    """Returns the threads that queue no calls themselves, but whose current line waits for a GPU."""
    frames = sys._current_frames()
    return [
        thread
        for ident, thread in _python_threads().items()
        if ident is not None and ident in frames and thread not in _gpu_users and _waits_for_gpu(frames[ident])
    ]


def _waits_for_gpu(frame: FrameType) -> bool:
    line = [range(start, end) for start, end, number in frame.f_code.co_lines() if number == frame.f_lineno]
    return any(
        step.opcode in dis.hasname and step.argval in _GPU_WAITS and any(step.offset in part for part in line)
        for step in dis.get_instructions(frame.f_code)
    )


class _UnraisableHook:
    """Python ignores an exception in a finaliser or an exit handler, and the program would then go on."""

    def __init__(self) -> None:
        self._next = sys.unraisablehook

    def __call__(self, unraisable: Any) -> None:
        self._next(unraisable)
        if isinstance(unraisable.exc_value, _errors.Error) and unraisable.exc_value in _asynchronous:
            _native.report_unraised_fault(str(unraisable.exc_value), "Python ignored it", policy() == "raise-or-exit")


def _watch_for_ignored_faults() -> None:
    if not isinstance(sys.unraisablehook, _UnraisableHook):
        sys.unraisablehook = _UnraisableHook()
