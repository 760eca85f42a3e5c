"""Tells what the program's threads are doing, so that a fault can go to the right ones."""

import sys
import threading
import traceback
from collections.abc import Iterable

from anyccl import _native

# The packages of the standard library in which a thread waits for work, or for another thread.
_WAITING_PACKAGES = frozenset({"threading", "queue", "selectors", "concurrent", "multiprocessing", "asyncio"})


def python_threads() -> dict[int | None, threading.Thread]:
    return {t.ident: t for t in threading.enumerate() if not isinstance(t, threading._DummyThread)}


def responsible_thread() -> threading.Thread:
    """A framework's own thread, such as autograd's, works for the main thread and passes its errors on to it."""
    return python_threads().get(threading.get_ident()) or threading.main_thread()


def is_running(thread: threading.Thread) -> bool:
    """The main thread no longer counts as alive while it runs the exit handlers."""
    return thread is threading.main_thread() or thread.is_alive()


def in_gpu_driver(threads: Iterable[threading.Thread]) -> set[threading.Thread]:
    by_id = {t.native_id: t for t in threads if t.native_id is not None and t.ident != threading.get_ident()}
    return {by_id[found] for found in _native.threads_in_gpu_driver(list(by_id))}


def is_waiting(thread: threading.Thread) -> bool:
    """Whether the thread waits for a queue, an event, a future or another thread."""
    return next(iter(_waiting_frames(thread)), False)


def has_no_work(thread: threading.Thread) -> bool:
    """Whether the thread has ended, or is a pool's idle worker. No code of the program could catch an error there."""
    return thread is not threading.main_thread() and (not thread.is_alive() or all(_waiting_frames(thread)))


def _waiting_frames(thread: threading.Thread) -> list[bool]:
    """Says for each of the thread's frames, from the innermost, whether it belongs to one of the waiting packages."""
    innermost = sys._current_frames().get(thread.ident or 0)
    frames = [] if innermost is None else traceback.walk_stack(innermost)
    return [str(frame.f_globals.get("__name__")).partition(".")[0] in _WAITING_PACKAGES for frame, _ in frames]
