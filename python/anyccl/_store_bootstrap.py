"""Bootstraps ranks through a key-value store of PyTorch's.

A store may outlive a job, as torchrun's does when it restarts one, so a value in it may be left over from earlier
ranks. Rank 0 therefore opens a round under a random key. Every other rank writes its answer, which has a random token,
under that key, and rank 0 publishes the table of all answers. A rank accepts only a table that has its own token. If it
has answered an old round, it answers again when rank 0 opens the new one.

Ranks wait by polling, because the store's own wait cannot be interrupted and does not say which rank is missing.
"""

import json
import os
import time
from typing import Any

from anyccl import _errors, _native
from anyccl._stopwatch import Stopwatch


def default_timeout() -> float | None:
    """Returns the seconds that ANYCCL_TIMEOUT gives, or None if it is not set."""
    text = os.environ.get("ANYCCL_TIMEOUT", "").strip()
    if not text:
        return None
    try:
        if (seconds := float(text)) > 0:
            return min(seconds, 1e9)
    except ValueError:
        pass
    raise _errors.InvalidArgumentError(f"ANYCCL_TIMEOUT is '{text}'; expected a number of seconds above 0")


def all_gather(store: Any, name: str, rank: int, size: int, mine: bytes, timeout: float) -> list[bytes]:
    """Returns the bytes of all ranks, in rank order.

    Two calls with the same `name` must not overlap, so all ranks must take some other collective step between them.
    """
    if size == 1:
        return [mine]
    bootstrap = _Bootstrap(store, f"anyccl/{name}", size, timeout or default_timeout() or 600)
    answer = f"{_native.unique_id()} {mine.hex()}"
    table = bootstrap.lead(answer) if rank == 0 else bootstrap.follow(rank, answer)
    return [bytes.fromhex(entry.partition(" ")[2]) for entry in table]


class _Bootstrap:
    def __init__(self, store: Any, key: str, size: int, timeout: float) -> None:
        self._store = store
        self._key = key
        self._size = size
        self._timeout = timeout
        self._stopwatch = Stopwatch()

    def lead(self, answer: str) -> list[str]:
        round_key = f"{self._key}/{_native.unique_id()}"
        self._store.set(self._key, round_key)
        keys = [f"{round_key}/{rank}" for rank in range(1, self._size)]
        while not self._store.check(keys):
            self._pause(round_key)
        table = [answer, *(value.decode() for value in self._store.multi_get(keys))]
        self._store.set(round_key, json.dumps(table))
        return table

    def follow(self, rank: int, answer: str) -> list[str]:
        answered = None
        while True:
            round_key = self._read(self._key)
            if round_key is not None and round_key != answered:
                self._store.set(f"{round_key}/{rank}", answer)
                answered = round_key
            text = None if answered is None else self._read(answered)
            table: list[str] = [] if text is None else json.loads(text)
            if answer in table:
                return table
            self._pause(None if table else answered)

    def _read(self, key: str) -> str | None:
        return self._store.get(key).decode() if self._store.check([key]) else None

    def _pause(self, open_round: str | None) -> None:
        waited = self._stopwatch.read()
        if waited < self._timeout:
            time.sleep(min(0.0002 + waited / 16, 0.1))
            return
        others = range(1, self._size) if open_round is not None else ()
        missing = [rank for rank in others if not self._store.check([f"{open_round}/{rank}"])] or [0]
        raise _errors.TimeoutError(
            f"timed out after {self._timeout:g} s in the bootstrap through PyTorch's store: "
            f"{'rank' if len(missing) == 1 else 'ranks'} {', '.join(map(str, missing))} did not come",
            missing,
        )
