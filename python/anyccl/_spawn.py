"""Runs a function on several ranks, each in a fresh interpreter.

Forking would be faster, but a child would inherit GPU state and the locks of threads that it does not have.
"""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from anyccl import _native
from anyccl._errors import AbortedError, InvalidArgumentError, PeerLostError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen

Result = TypeVar("Result")

_MOST_RANKS = 256
_WAIT_FOR_CAUSE = 3.0  # Seconds to wait for the original error, after one that only blames another rank.
_WAIT_FOR_EXIT = 15.0
_RANK_PROGRAM = """\
import sys
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[1]))
sys.path[:], sys.argv[:] = parent.recv()
from anyccl._spawned import main
main(parent)
"""


class RankTraceback(Exception):
    """Holds a rank's traceback as text. It is the `__cause__` of the exception that `spawn` raises."""


def spawn(
    fn: Callable[..., Result], n: int, *args: Any, device: Any = None, timeout: float | None = None
) -> list[Result]:
    """Runs `fn(comm, *args)` in `n` new processes, and returns the results in the order of the ranks.

    If a rank fails, the others are ended and its exception is raised here, with the rank as the attribute `rank`. `fn`
    may be a lambda or a closure. If it has no parameter for the communicator it gets none; either way it may call
    `anyccl.init()` or `torch.distributed.init_process_group()`. `device` and `timeout` are the communicator's.
    """
    if not 1 <= n <= _MOST_RANKS:
        raise InvalidArgumentError(f"spawn: `n` is {n}; expected 1 to {_MOST_RANKS}")
    task = _pack(fn, args, device, timeout)
    environment = _job_environment(n)
    ranks: list[_Rank] = []
    try:
        ranks.extend(_Rank.start(index, environment) for index in range(n))
        for rank in ranks:
            with contextlib.suppress(ConnectionError):  # If the rank has died, `outcome` reports that.
                rank.channel.send((sys.path, sys.argv))
                rank.channel.send((os.getpid(), task))
        results = _collect(ranks)
        deadline = time.monotonic() + _WAIT_FOR_EXIT
        while any(rank.process.poll() is None for rank in ranks) and time.monotonic() < deadline:
            time.sleep(0.005)
        return results
    finally:
        for rank in ranks:
            rank.process.kill()
        for rank in ranks:
            rank.process.wait()
            rank.channel.close()


def _pack(fn: Callable[..., Any], *rest: Any) -> bytes:
    import cloudpickle

    from anyccl._spawned import dumps

    module = sys.modules.get(getattr(getattr(fn, "func", fn), "__module__", ""))
    # A module that pytest has loaded is pickled by value. The ranks may be unable to import it, and its asserts give
    # their detailed messages only in the form that pytest has compiled.
    if module is None or "@pytest_ar" not in vars(module):
        return dumps((fn, *rest))
    cloudpickle.register_pickle_by_value(module)
    try:
        return dumps((fn, *rest))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def free_port() -> int:
    """Chooses as `anyccl run` does: below the ephemeral ports, which another socket may get meanwhile."""
    import secrets
    import socket

    for _ in range(100):
        port = 20000 + secrets.randbelow(9000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    return 29500


def _job_environment(size: int) -> dict[str, str]:
    threads = max(len(os.sched_getaffinity(0)) // size, 1)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")}
    return {
        "OMP_NUM_THREADS": str(threads),
        **inherited,
        "PYTHONUNBUFFERED": "1",  # Otherwise a rank that is killed would lose what it has printed.
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "ANYCCL_JOB_ID": _native.unique_id(),
    }


@dataclasses.dataclass(eq=False)
class _Rank:
    index: int
    process: "Popen[bytes]"
    channel: "Connection"

    @staticmethod
    def start(index: int, environment: dict[str, str]) -> "_Rank":
        import multiprocessing
        import subprocess

        ours, theirs = multiprocessing.Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _RANK_PROGRAM, str(theirs.fileno())],
                env={**environment, "RANK": str(index), "LOCAL_RANK": str(index)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        return _Rank(index, process, ours)

    def outcome(self) -> tuple[Any, BaseException | None]:
        """Returns the rank's result and its error, one of which is None. Call it once the rank has answered or died."""
        import pickle

        try:
            if not self.channel.poll():
                raise EOFError
            value, traceback = pickle.loads(self.channel.recv_bytes())
        except (EOFError, ConnectionError):
            value, traceback = PeerLostError(f"rank {self.index} {self._describe_exit()}", [self.index]), ""
        if traceback is None:
            return value, None
        with contextlib.suppress(AttributeError):
            value.rank = self.index
        if traceback:
            value.__cause__ = RankTraceback(f"in rank {self.index}:\n{traceback.rstrip()}")
        return None, value

    def _describe_exit(self) -> str:
        import signal

        status = self.process.wait()
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status} before it returned"


def _collect(ranks: list[_Rank]) -> list[Any]:
    from multiprocessing.connection import wait

    results: dict[_Rank, Any] = {}
    secondary_errors: list[BaseException] = []
    deadline = float("inf")
    while (running := [rank for rank in ranks if rank not in results]) and time.monotonic() < deadline:
        # A dead rank's own children may keep its pipe open, so its process is polled too.
        answered = wait([rank.channel for rank in running], 0.1)
        for rank in running:
            if rank.channel not in answered and rank.process.poll() is None:
                continue
            results[rank], error = rank.outcome()
            if isinstance(error, PeerLostError | AbortedError) and rank.index not in error.ranks:
                secondary_errors.append(error)
                deadline = min(deadline, time.monotonic() + _WAIT_FOR_CAUSE)
            elif error is not None:
                raise error
    if secondary_errors:
        raise secondary_errors[0]
    return [results[rank] for rank in ranks]
