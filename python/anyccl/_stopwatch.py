"""Deadlines that leave out the time for which the process was suspended."""

import threading
import time
from collections.abc import Callable

_LONGEST_STEP = 0.1
_LONGEST_GAP = 0.2


class Stopwatch:
    """No clock leaves suspended time out. So a waiter reads this often, and a much longer gap counts as a short one."""

    def __init__(self) -> None:
        self._last_reading = time.monotonic()
        self._elapsed = 0.0

    def read(self) -> float:
        now = time.monotonic()
        self._elapsed += min(now - self._last_reading, _LONGEST_GAP)
        self._last_reading = now
        return self._elapsed

    def wait(self, step: Callable[[float], bool], limit: float) -> bool:
        """Calls `step` with the seconds that it may block for, until it returns true or the stopwatch shows `limit`."""
        while True:
            left = max(limit - self.read(), 0)
            if step(min(left, _LONGEST_STEP)):
                return True
            if left == 0:
                return False

    def poll(self, is_done: Callable[[], bool], limit: float) -> bool:
        while not is_done():
            if self.read() > limit:
                return False
            time.sleep(0.0002)
        return True

    def join(self, thread: threading.Thread, limit: float) -> None:
        def has_ended(seconds: float) -> bool:
            thread.join(seconds)
            return not thread.is_alive()

        self.wait(has_ended, limit)
