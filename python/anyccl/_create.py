import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from anyccl import _faults, _machine, _native
from anyccl._communicator import Communicator
from anyccl._errors import InvalidArgumentError


@dataclasses.dataclass
class Settings:
    """The fields of anyccl_options, for the native module to read."""

    device: str | None = None
    backend: str | None = None
    rank: int = 0
    size: int = 0
    id: str | None = None
    timeout: float = 0.0
    deterministic: bool = False
    host_memory: bool = False
    library: str | None = None
    nccl_comm: int = 0
    mpi_comm: int = 0
    rendezvous_dir: str | None = None
    all_gather: Callable[[bytes], bytes] | None = None
    threads: int = 0
    transport: Any = None
    interrupts_any_thread: bool = False


def init(
    device: Any = None,
    group: Any = None,
    *,
    rank: int | None = None,
    size: int | None = None,
    id: str | None = None,
    backend: str | None = None,
    timeout: float | None = None,
    deterministic: bool = False,
    library: str | os.PathLike[str] | None = None,
    host_memory: bool = False,
    nccl_comm: int | None = None,
    rendezvous_dir: str | os.PathLike[str] | None = None,
    all_gather: Callable[[bytes], Sequence[bytes]] | None = None,
    threads: int | None = None,
) -> Communicator:
    """Creates this rank's communicator, and returns when all ranks have called it.

    `device` is "cpu" (the default), "cuda:N", "hip:N", "gpu" for this rank's GPU, or a device of PyTorch or CuPy.

    The ranks are those of `group`, which is a torch.distributed process group or an mpi4py communicator. Without a
    group, they can name themselves with `rank`, `size` and a shared `id`. Otherwise they come from the launcher or from
    PyTorch's default group, and with neither there is one rank. The other arguments are the fields of anyccl_options in
    anyccl.h.
    """
    if (rank is None) != (size is None) or (size is not None and (size < 1 or group is not None)):
        raise InvalidArgumentError("init: give `rank` and a positive `size` together, or a `group`, or none of them")
    settings = _settings(backend, timeout, deterministic, library, host_memory)
    settings.device = _prepare_device(device, settings)
    settings.id = id
    settings.threads = threads or 0
    settings.nccl_comm = nccl_comm or 0
    settings.rendezvous_dir = None if rendezvous_dir is None else os.fspath(rendezvous_dir)
    if rank is not None and size is not None:
        settings.rank, settings.size = rank, size
    elif group is None and all_gather is None and nccl_comm is None:
        group = _default_torch_group(settings.device)

    if all_gather is not None:
        if settings.size == 0 and (place := _machine.launcher_place()):
            settings.rank, settings.size = place.rank, place.size
        settings.all_gather = lambda mine: b"".join(all_gather(mine))
    if group is not None:
        _bootstrap_through(group, settings)
    return Communicator(_native.create(settings))


def init_all(
    devices: int | Sequence[Any],
    *,
    backend: str | None = None,
    timeout: float | None = None,
    deterministic: bool = False,
    library: str | os.PathLike[str] | None = None,
    host_memory: bool = False,
    threads: int | None = None,
) -> list[Communicator]:
    """Creates all ranks of a job in this process: one for each of `devices`, or that number of ranks on the CPU.

    Give each rank to a thread of its own, or drive all from one thread inside `anyccl.group()`.
    """
    settings = _settings(backend, timeout, deterministic, library, host_memory)
    settings.threads = threads or 0
    names = ["cpu"] * devices if isinstance(devices, int) else [_prepare_device(d, settings) for d in devices]
    return [Communicator(native) for native in _native.create_all(settings, names)]


def init_for_process_group(
    rank: int, size: int, timeout: float, job: str, transport: Any, all_gather: Callable[[bytes], Sequence[bytes]]
) -> Communicator:
    """Creates a communicator of CPU ranks. Without a `transport` they must share a host."""
    settings = _settings(None, timeout, False, None, False)
    settings.rank, settings.size, settings.interrupts_any_thread = rank, size, True
    if transport is None:
        settings.backend, settings.id = "shm", job
    else:
        settings.transport, settings.all_gather = transport, lambda mine: b"".join(all_gather(mine))
    return Communicator(_native.create(settings))


def _settings(
    backend: str | None,
    timeout: float | None,
    deterministic: bool,
    library: str | os.PathLike[str] | None,
    host_memory: bool,
) -> Settings:
    _faults.policy()  # A wrong setting is refused before this rank has joined the others.
    return Settings(
        backend=backend,
        timeout=timeout or 0.0,
        deterministic=bool(deterministic),
        library=None if library is None else os.fspath(library),
        host_memory=bool(host_memory),
    )


def _prepare_device(device: Any, settings: Settings) -> str:
    """Returns anyccl's name for the device. For a GPU, it also loads the vendor's library that will be needed."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if cupy is not None and isinstance(device, cupy.cuda.Device):
        device = f"{'hip' if cupy.cuda.runtime.is_hip else 'cuda'}:{device.id}"
    if torch is not None and isinstance(device, torch.device):
        if device.type == "cuda":
            device = f"cuda:{torch.cuda.current_device() if device.index is None else device.index}"
        else:
            device = device.type
    name = "cpu" if device is None else str(device).strip().lower()
    if torch is not None and torch.version.hip:  # PyTorch calls AMD's GPUs cuda too.
        name = name.replace("cuda", "hip")
    if name != "cpu" and settings.library is None:
        _machine.load_frameworks_libraries(name.partition(":")[0])
    return name


def _default_torch_group(device: str) -> Any:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    # CPU ranks that a launcher started can bootstrap without PyTorch's group, which leaves them free to use MPI.
    return None if device == "cpu" and _machine.launcher_place() else distributed.group.WORLD


def _bootstrap_through(group: Any, settings: Settings) -> None:
    mpi, distributed = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if mpi is not None and isinstance(group, mpi.Intracomm):
        settings.mpi_comm = mpi._addressof(group)
    elif distributed is not None and isinstance(group, distributed.ProcessGroup):
        from anyccl._store_bootstrap import all_gather

        store = distributed.distributed_c10d._get_process_group_store(group)
        settings.rank, settings.size = group.rank(), group.size()
        settings.all_gather = lambda mine: b"".join(
            all_gather(store, "init", settings.rank, settings.size, mine, settings.timeout)
        )
        # libanyccl would choose a GPU by the rank in the group, which says nothing about the rank's position on this
        # host.
        if settings.device in ("gpu", "cuda", "hip"):
            settings.device = _prepare_device(_own_gpu(), settings)
    else:
        raise TypeError(f"init: `group` is {group!r}; expected a torch.distributed group or an mpi4py communicator")


def _own_gpu() -> Any:
    torch, place = sys.modules["torch"], _machine.launcher_place()
    local_rank = torch.distributed.get_rank() if place is None or place.local_rank is None else place.local_rank
    return torch.device("cuda", local_rank % max(torch.cuda.device_count(), 1))
