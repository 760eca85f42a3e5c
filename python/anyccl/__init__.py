"""Collectives through one API on NCCL, RCCL and CPUs. `import anyccl.torch` adds a torch.distributed back end."""

from anyccl import _native
from anyccl._communicator import Communicator, Graph, group, heap_all, split_all
from anyccl._create import init, init_all
from anyccl._errors import (
    AbortedError,
    Error,
    InvalidArgumentError,
    MismatchError,
    OutOfMemoryError,
    PeerLostError,
    TimeoutError,
    UnavailableError,
    UnsupportedError,
)
from anyccl._heap import Heap
from anyccl._machine import LauncherPlace, available, jobs_report, launcher_place, machine_report
from anyccl._mailbox import Mailbox, Request
from anyccl._native import host_id, unique_id
from anyccl._spawn import spawn

__version__ = _native.version()

__all__ = [
    "AbortedError",
    "Communicator",
    "Error",
    "Graph",
    "Heap",
    "InvalidArgumentError",
    "LauncherPlace",
    "Mailbox",
    "MismatchError",
    "OutOfMemoryError",
    "PeerLostError",
    "Request",
    "TimeoutError",
    "UnavailableError",
    "UnsupportedError",
    "available",
    "group",
    "heap_all",
    "host_id",
    "init",
    "init_all",
    "jobs_report",
    "launcher_place",
    "machine_report",
    "spawn",
    "split_all",
    "unique_id",
]
