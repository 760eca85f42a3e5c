"""One exception class for each status of the C API."""

import builtins
from collections.abc import Iterable
from typing import Any


class Error(RuntimeError):
    """The base class of anyccl's errors. A failure of the system, a driver or a vendor's library has this class."""

    ranks: tuple[int, ...]
    """The ranks that are to blame, if any."""

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),), vars(self)


class InvalidArgumentError(Error, ValueError):
    """Nothing was done, and the communicator still works."""


class UnavailableError(Error):
    """A library, driver or device is missing."""


class MismatchError(Error):
    """Ranks made different calls."""


class PeerLostError(Error):
    """A rank that this one needs has exited or left."""


class TimeoutError(Error, builtins.TimeoutError):
    """A rank did not arrive before the deadline."""


class AbortedError(Error):
    """A rank aborted the communicator, or was interrupted."""


class UnsupportedError(Error):
    """The back end lacks the type or feature. Nothing was done."""


class OutOfMemoryError(Error):
    """The host or the GPU has too little memory."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: UnavailableError,
    3: MismatchError,
    4: PeerLostError,
    5: TimeoutError,
    6: AbortedError,
    7: UnsupportedError,
    8: OutOfMemoryError,
}

for _class in (Error, *_BY_STATUS.values()):
    _class.__module__ = "anyccl"  # Tracebacks then show the public name.


def from_status(status: int, message: str, ranks: Iterable[int]) -> Error:
    return _BY_STATUS.get(status, Error)(message, ranks)
