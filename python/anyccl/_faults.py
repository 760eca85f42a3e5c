"""Raises the fault of queued GPU work in the program, before the program can use that work's results.

A thread that reads a result waits for the GPU in its framework's native code, which knows nothing of faults. So while
libanyccl still holds the GPU's work back, the thread gets an asynchronous exception, which Python raises as soon as
that native code returns. src/python/faults.cpp brings the fault here.

Each thread should get a fault once. Whenever one is raised, in either way, `_note_raised` records that for the thread
and counts it. `_native.raise_in_thread` does nothing if the count has changed since the caller looked at the records.
"""

import atexit
import collections
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from anyccl import _errors, _fault_hooks, _native, _threads

_POLICIES = ("raise-or-exit", "raise", "exit", "defer")
_REFUSALS = (_errors.InvalidArgumentError, _errors.UnsupportedError, _errors.UnavailableError)
# One lost rank ends all the communicators that it was in. Their faults count as one if they come within these seconds.
_SAME_CAUSE_WITHIN = 2.0


class _Fault(NamedTuple):
    """A fault that may spoil results."""

    error: _errors.Error
    exception: type[_errors.Error]  # The form in which a thread is given it.
    time: float
    raised_before: int  # The number of faults that had been raised when its communicator was made.


class _Raised(NamedTuple):
    number: int
    thread: threading.Thread
    kind: type[_errors.Error]
    message: str
    time: float

    def stands_for(self, fault: _Fault) -> bool:
        """Whether raising this has told the program of `fault`."""
        if self.number <= fault.raised_before or self.kind is not type(fault.error):
            return False
        return self.message == str(fault.error) or fault.time - self.time < _SAME_CAUSE_WITHIN


_raised: collections.deque[_Raised] = collections.deque(maxlen=1000)
_raised_by_recovery = 0  # The number of faults that had been raised when a communicator was last made or closed.
_unhandled: list[_Fault] = []  # The faults that the program has yet to recover from.
_pending: dict[threading.Thread, _Fault] = {}  # The fault that each thread has been given and not yet raised.
_readers: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()  # Those that were then inside the GPU's driver.
_asynchronous: "weakref.WeakSet[BaseException]" = weakref.WeakSet()
_devices_used: "weakref.WeakKeyDictionary[threading.Thread, set[str]]" = weakref.WeakKeyDictionary()


def policy() -> str:
    name = os.environ.get("ANYCCL_ON_FAULT", "").strip() or _POLICIES[0]
    if name not in _POLICIES:
        raise _errors.InvalidArgumentError(f"ANYCCL_ON_FAULT is '{name}'; expected one of {', '.join(_POLICIES)}")
    return name


class FaultWatch:
    """Knows which threads use one communicator, and gives them its fault."""

    def __init__(self, comm: _native.Communicator) -> None:
        self.has_raised = False
        self._comm = weakref.ref(comm)
        self._device = comm.device
        # For each thread that has queued work, the number of faults that the process had raised by its last call.
        self._users: dict[threading.Thread, int] = {}
        self._last_user = _threads.responsible_thread()
        self._created_at = _native.faults_raised()
        self._dismissed: set[threading.Thread] = set()
        note_recovery()
        if comm.device != "cpu" and policy() != "defer":
            comm.watch_faults(self, policy())

    def note_use(self) -> bool:
        """Notes that this thread queues work. Returns whether the main thread is the only one to do so."""
        thread = self._last_user = _threads.responsible_thread()
        _devices_used.setdefault(thread, set()).add(self._device)
        self._users = {user: at for user, at in self._users.items() if _threads.is_running(user)}
        self._users[thread] = _native.faults_raised()
        return list(self._users) == [threading.main_thread()]

    def dismiss(self) -> None:
        """Notes that this thread is ending the communicator itself, and so needs no error."""
        self._dismissed.add(_threads.responsible_thread())

    def deliver(self, status: int, message: str, ranks: Iterable[int]) -> None:
        """Gives the fault to all threads that may use its results. It is raised here if this is one of them."""
        error = _errors.from_status(status, message, ranks)
        fault = _Fault(error, self._exception(error, status), time.monotonic(), self._created_at)
        _fault_hooks.install(_Reactions())
        if not self._dismissed:
            _unhandled.append(fault)
        # A thread that queues calls only for other GPUs is another rank's.
        threads = _threads.python_threads().values()
        readers = _threads.in_gpu_driver(t for t in threads if self._device in _devices_used.get(t, {self._device}))
        _readers.update(readers)
        last_user = self._last_user
        users = dict(self._users) or {last_user: self._created_at}
        recipients = {thread: at for thread, at in users.items() if not _threads.has_no_work(thread)}
        # A thread that has finished its work without hearing of the fault has left its results to the others.
        last_call = users.get(last_user, self._created_at)
        if last_user not in recipients and not self._knows(last_user, last_call, fault):
            recipients.setdefault(threading.main_thread(), last_call)
        recipients.update({reader: users.get(reader, self._created_at) for reader in readers})
        for thread in sorted(recipients, key=lambda recipient: recipient.ident == threading.get_ident()):
            self._raise_in(thread, recipients[thread], fault)
        _forget_handled_faults()  # The program may have recovered before the fault came here.

    def _knows(self, thread: threading.Thread, last_call: int, fault: _Fault) -> bool:
        return thread in self._dismissed or any(r.thread is thread and r.number > last_call for r in _raisings(fault))

    def _exception(self, error: _errors.Error, status: int) -> type[_errors.Error]:
        """Python takes only a class as an asynchronous exception, and calls it in the thread that raises it."""

        def create(*_: object) -> _errors.Error:
            raised = _copy(error)
            _asynchronous.add(raised)
            self.has_raised = True
            _note_raised(raised, status)
            if comm := self._comm():
                with contextlib.suppress(_errors.InvalidArgumentError):  # It is closed.
                    comm.acknowledge_fault()
            return raised

        return type(type(error).__name__, (type(error),), {"__new__": create, "__module__": "anyccl"})

    def _raise_in(self, thread: threading.Thread, last_call: int, fault: _Fault) -> None:
        while thread.ident is not None and _threads.is_running(thread):
            count = _native.faults_raised()
            if self._knows(thread, last_call, fault):
                return
            # A thread has room for one asynchronous exception. An earlier fault is kept, because it is the cause.
            given = _pending.setdefault(thread, fault)
            if _native.raise_in_thread(thread.ident, given.exception, count):
                return
            if given is fault:
                _pending.pop(thread, None)


def error_of_call(status: int, message: str, ranks: Iterable[int]) -> _errors.Error:
    """Returns the exception for a call of libanyccl that has failed."""
    error = _errors.from_status(status, message, ranks)
    if not isinstance(error, _REFUSALS):
        _note_raised(error, status)
    return error


def note_recovery() -> None:
    """Notes that the program makes or closes a communicator, which shows that it has handled the faults so far."""
    global _raised_by_recovery
    _raised_by_recovery = _native.faults_raised()
    _forget_handled_faults()


def _raisings(fault: _Fault) -> list[_Raised]:
    return [raised for raised in _raised.copy() if raised.stands_for(fault)]


def _is_handled(fault: _Fault) -> bool:
    return any(raised.number <= _raised_by_recovery for raised in _raisings(fault))


def _forget_handled_faults() -> None:
    for fault in filter(_is_handled, _unhandled.copy()):
        with contextlib.suppress(ValueError):  # Another thread has removed it.
            _unhandled.remove(fault)
    # A thread that waits for work would raise the fault only at its next job, which has nothing to do with it.
    for thread, fault in _pending.copy().items():
        if _is_handled(fault) and thread not in _readers and _threads.is_waiting(thread):
            _withdraw(thread)


def _withdraw(thread: threading.Thread) -> None:
    _readers.discard(thread)
    if _pending.pop(thread, None) is not None and thread.ident is not None:
        _native.cancel_raise_in_thread(thread.ident)


def _note_raised(error: _errors.Error, status: int) -> None:
    """Notes that this thread is about to raise `error`."""
    thread = _threads.responsible_thread()
    _raised.append(_Raised(_native.faults_raised() + 1, thread, type(error), str(error), time.monotonic()))
    _native.count_raised_fault(status)
    if (fault := _pending.get(thread)) is not None and type(fault.error) is type(error):
        _withdraw(thread)


def _copy(error: _errors.Error) -> _errors.Error:
    return type(error)(str(error), error.ranks)


def _give_up(error: BaseException, reason: str) -> None:
    _native.report_unraised_fault(str(error), reason, policy() != "raise")


class _Reactions:
    def on_ignored(self, error: BaseException | None) -> None:
        if isinstance(error, _errors.Error) and error in _asynchronous:
            _give_up(error, "Python ignored it")

    def on_logging_error(self, error: BaseException | None) -> None:
        if isinstance(error, _errors.Error) and error in _asynchronous:
            raise error

    def on_thread_ended(self, error: BaseException | None) -> None:
        if not isinstance(error, _errors.Error) or error not in _asynchronous:
            return
        told = {raised.thread for fault in _unhandled.copy() for raised in _raisings(fault)}
        if told == {threading.current_thread()} and not _pending:
            _give_up(error, "the only thread that got it did not catch it")

    def on_replay(self) -> None:
        for fault in _unhandled[:1]:
            raise _copy(fault.error)


@atexit.register
def _report_faults_never_raised() -> None:
    for fault in _pending.copy().values():
        if fault in _unhandled and not _raisings(fault):
            _give_up(fault.error, "the thread that made the call never ran again")
