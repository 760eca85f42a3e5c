"""What this machine can do, and what runs on it."""

import contextlib
import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from anyccl import _native

# For each vendor: the library's soname, the variable that overrides the search, and the paths at which wheels put it.
_VENDOR_LIBRARIES = {
    "cuda": ("libnccl.so.2", "ANYCCL_NCCL_LIBRARY", ["nvidia/nccl/lib/libnccl.so.2"]),
    "hip": ("librccl.so.1", "ANYCCL_RCCL_LIBRARY", ["_rocm_sdk_libraries*/lib/librccl.so.1", "torch/lib/librccl.so"]),
}


def load_frameworks_libraries(kind: str = "gpu") -> None:
    """Loads the NCCL or RCCL that `import torch` would load, so that libanyccl uses the same one.

    A process can hold only one library with a given soname. If libanyccl loaded another version first, a later `import
    torch` would fail.
    """
    for vendor, (soname, variable, patterns) in _VENDOR_LIBRARIES.items():
        if kind not in ("gpu", vendor) or os.environ.get(variable) or _is_loaded(soname):
            continue
        found = (path for folder in sys.path for pattern in patterns for path in Path(folder).glob(pattern))
        if path := next(found, None):
            with contextlib.suppress(OSError):  # libanyccl then searches by itself, and reports what it finds.
                ctypes.CDLL(str(path.absolute()))


def _is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def available(backend: str, collective: str | None = None, dtype: str = "float32", op: str = "sum") -> bool:
    """Whether "shm", "mpi", "vendor", "direct", "hybrid", "nccl" or "rccl" works here, or can run that collective.

    Asking about a GPU back end starts its driver, which a process forked afterwards cannot use.
    """
    if backend not in ("shm", "mpi"):
        load_frameworks_libraries()
    if collective is None:
        return _native.backend_available(backend)
    return _native.collective_available(backend, collective, dtype.removesuffix("fn"), op)


def machine_report() -> dict[str, Any]:
    """The GPUs, libraries and launcher that were found, and why others were not."""
    load_frameworks_libraries()
    return _parse(_native.machine_report())


def jobs_report() -> dict[str, Any]:
    """The communicators in this user's other processes, with each rank's recent calls."""
    return _parse(_native.jobs_report())


def _parse(report: bytes) -> dict[str, Any]:
    return dict(json.loads(os.fsdecode(report)))


class LauncherPlace(NamedTuple):
    rank: int
    size: int
    local_rank: int | None
    local_size: int | None


def launcher_place() -> LauncherPlace | None:
    """This process's place in its job, or None if no launcher started it."""
    rank, size, *local = _native.launcher_place()
    return LauncherPlace(rank, size, *(None if value < 0 else value for value in local)) if size != 0 else None
