"""The communicators behind one process group, from their bootstrap until they are closed."""

import atexit
import os
import threading
from typing import Any

import torch

import anyccl
from anyccl import _store_bootstrap
from anyccl._create import init_for_process_group
from anyccl.torch import _gloo
from anyccl.torch._gloo import GlooMailbox
from anyccl.torch._gloo_transport import GlooTransport
from anyccl.torch._gpu import GpuRunner
from anyccl.torch._host import HostRunner
from anyccl.torch._messages import HostMessages
from anyccl.torch._store_channel import StoreChannel

_GRACE = 5.0  # Seconds to wait for calls that nobody has waited for. Waiting longer could hang a job that is ending.


class GroupCommunicators:
    """Creates the communicators for CPU tensors at once, and those for GPU tensors when they are first needed."""

    def __init__(self, store: Any, rank: int, size: int, timeout: float, comm: anyccl.Communicator | None) -> None:
        """`comm` is the CPU communicator, if the ranks share a host and have one already."""
        self.timeout = timeout
        self.store = store
        self._rank = rank
        self._size = size
        self._gpus: dict[int | None, GpuRunner] = {}
        self._transport: GlooTransport | None = None
        self._channel: StoreChannel | None = None
        self._connecting = threading.Lock()
        comm, mailbox = self._connect_hosts() if comm is None else (comm, comm.mailbox())
        self.host = HostRunner(comm)
        self.messages = HostMessages(mailbox, self.host.bridge)
        _live.append(self)

    def gpu(self, device: torch.device, peer: int | None = None) -> GpuRunner:
        """Returns the GPU runner of the whole group, or with `peer` that of this pair of ranks.

        A pair has a communicator of its own, because the other ranks may never use their GPUs.
        """
        runner = self._gpus.get(peer) or self._connect_gpu(device, peer)
        if runner.device != device:
            raise anyccl.InvalidArgumentError(
                f"the tensor is on {device}, but this rank of the process group uses {runner.device}"
            )
        return runner

    def wait_for_gpu(self) -> None:
        if runner := self._gpus.get(None):
            runner.wait()

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        for endpoint in self._endpoints():
            endpoint.set_timeout(seconds)

    def drain(self, grace: float | None) -> None:
        """Lets the calls that are under way finish, and ends our threads."""
        self.host.drain(grace)
        for runner in self._gpus.values():
            runner.drain(grace)
        self.messages.drain(_GRACE)
        if self._channel is not None:
            self._channel.close_if_a_rank_serves()

    def stop_other_threads(self) -> None:
        """Ends a call across hosts that a daemon thread is in. That thread cannot reach Gloo once Python exits."""
        if self._transport is not None and self.host.comm._native.is_in_use:
            self.host.comm.abort()
            self._transport.cancel()

    def is_open(self) -> bool:
        return self in _live

    def abort(self) -> None:
        for endpoint in self._endpoints():
            endpoint.abort()

    def close(self, abort: bool) -> None:
        if not self.is_open():
            return
        _live.remove(self)
        try:
            if abort:
                self.abort()
            self.drain(None)
        finally:
            for endpoint in self._endpoints():
                endpoint.close()
            if self._transport is not None:
                self._transport.cancel()

    def _endpoints(self) -> list[anyccl.Communicator | anyccl.Mailbox | GlooMailbox]:
        return [self.host.comm, self.messages.mailbox, *(runner.comm for runner in self._gpus.values())]

    def _all_gather(self, name: str, rank: int, size: int, mine: bytes) -> list[bytes]:
        return _store_bootstrap.all_gather(self.store, name, rank, size, mine, self.timeout)

    def _connect_hosts(self) -> tuple[anyccl.Communicator, anyccl.Mailbox | GlooMailbox]:
        store, rank, size, timeout = self.store, self._rank, self._size, self.timeout
        peer_info = f"{anyccl.host_id()} {anyccl.unique_id()}".encode()
        table = [entry.decode().split() for entry in self._all_gather("cpu", rank, size, peer_info)]
        hosts, job = [host for host, _ in table], table[0][1]
        mailbox = None
        if len(set(hosts)) > 1:
            # A fault closes the collectives' connections, so the tagged messages have their own.
            self._transport = GlooTransport(_gloo.connect(store, f"{job}/collectives", rank, size, timeout))
            mailbox = GlooMailbox(_gloo.connect(store, f"{job}/messages", rank, size, timeout), timeout)
        comm = init_for_process_group(
            rank, size, timeout, job, self._transport, lambda mine: self._all_gather("hosts", rank, size, mine)
        )
        if mailbox is None:
            return comm, comm.mailbox()
        comm.barrier()  # Rank 0 may serve the store, and so must not leave while the others still read it.
        return comm, mailbox

    def _connect_gpu(self, device: torch.device, peer: int | None) -> GpuRunner:
        if device.type != "cuda":
            raise anyccl.UnsupportedError(f"the tensor is on {device}, but anyccl takes only CPU and GPU tensors")
        name, rank, size = "gpu", self._rank, self._size
        if peer is not None:
            name, rank, size = f"gpu {sorted([rank, peer])}", int(rank > peer), 2
        with self._connecting:
            if peer not in self._gpus:
                comm = anyccl.init(
                    device,
                    rank=rank,
                    size=size,
                    id=name,
                    timeout=self.timeout,
                    all_gather=lambda mine: self._all_gather(name, rank, size, mine),
                )
                if self._transport is not None:
                    self._channel = self._channel or StoreChannel(self.store)
                    self._channel.give_to(comm)
                runner = GpuRunner(comm, device)
                if peer is not None and comm.backend == "hybrid":
                    # Our own kernels get their memory at a first collective, and a pair makes no other.
                    comm.barrier(stream=runner.stream)
                if peer is None:
                    self.host.bridge.set_gpu(comm._native, device.index)
                self._gpus[peer] = runner
        return self._gpus[peer]


_live: list[GroupCommunicators] = []
_inherited: list[GroupCommunicators] = []


@atexit.register
def _drain_all() -> None:
    """Lets pending calls finish at exit. The groups stay open, because the program's own exit handlers may use them."""
    for comms in reversed(_live):
        comms.drain(_GRACE)
        comms.stop_other_threads()


def _forget_after_fork() -> None:
    """Runs in a forked child, which must not use its parent's groups.

    They are kept alive, because Gloo's destructor would wait for threads that the child does not have.
    """
    _inherited.extend(_live)
    _live.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
