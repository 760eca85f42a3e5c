"""The process group.

It is written in Python so that one build serves every release of PyTorch. Some methods have several names, because the
releases call them differently.
"""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

import anyccl
from anyccl import _store_bootstrap
from anyccl.torch import _collectives as collectives
from anyccl.torch._arguments import one_list, one_tensor, takes_options
from anyccl.torch._collectives import Tensors, reduction_of
from anyccl.torch._communicators import GroupCommunicators
from anyccl.torch._gpu import GpuRunner
from anyccl.torch._host import HostRunner
from anyccl.torch._messages import Message, enclosing_batch_size, exchange
from anyccl.torch._observers import announce_to_graphs, has_data, may_be_observed, observe
from anyccl.torch._work import DONE, AllWork, Work

NAME = "anyccl"


class _Capabilities(NamedTuple):
    """The attributes that PyTorch reads from the back end of a device."""

    supports_coalescing: bool
    supports_splitting: bool
    eager_connect_single_device: Callable[[torch.device], object]
    supports_shrinking: bool = False
    supports_time_estimate: bool = False

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False


@dataclasses.dataclass
class _Batch:
    messages: list[Message] = dataclasses.field(default_factory=list)
    works: list[Work] = dataclasses.field(default_factory=list)
    calls_left: int = 0  # The calls still to come, in a batch whose end PyTorch will not announce.


# The overrides take what PyTorch passes at run time, which its stubs describe only in part.
_ProcessGroup: Any = dist.ProcessGroup


class ProcessGroupAnyccl(_ProcessGroup):  # type: ignore[misc]
    """The process group that `init_process_group("anyccl")` and `new_group` create."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        # PyTorch moves some of its own tensors to any GPU that a back end lists. This is not looked up at
        # registration, because counting the GPUs would slow every `import torch`.
        self._devices = ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]
        dist.Backend.backend_capability[NAME] = self._devices
        seconds = timeout.total_seconds()
        if timeout == dist.constants.default_pg_timeout:
            seconds = _store_bootstrap.default_timeout() or seconds
        self._store = store
        self._name = self._description = ""
        self._batch: _Batch | None = None
        self._comms = GroupCommunicators(store, rank, size, seconds)
        self._host = self._comms.host

    def _submit(self, name: str, like: Tensor, opts: Any, result: Tensors, *call: Any) -> Work:
        if may_be_observed(like):
            return observe(name, like, result, lambda: self._run(like, opts, result, call))
        return self._run(like, opts, result, call)

    def _run(self, like: Tensor, opts: Any, result: Tensors, call: Sequence[Any]) -> Work:
        """`call` holds one of the functions of `collectives`, and then its arguments."""
        runner = self._host if like.is_cpu else self._comms.gpu(like.device)
        if opts.asyncOp:
            return self._note_started(runner.start(result, *call))
        runner.run(*call)
        return DONE

    def runner(self, device: torch.device) -> HostRunner | GpuRunner:
        """Returns what runs this group's calls on tensors of that device."""
        return self._host if device.type == "cpu" else self._comms.gpu(device)

    def _note_started(self, work: Work) -> Work:
        work = announce_to_graphs(work)
        if self._batch is not None:
            self._batch.works.append(work)
        return work

    @takes_options(1, "op")
    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor = one_tensor("all_reduce", tensors)
        return self._submit(
            "all_reduce", tensor, opts, (tensor,), collectives.all_reduce, tensor, reduction_of(opts.reduceOp)
        )

    @takes_options(1)
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        tensors = list(tensors)
        return self._submit(
            "all_reduce", tensors[0], opts, tensors, collectives.all_reduce_each, tensors, reduction_of(opts.reduceOp)
        )

    @takes_options(1, "root", "op")
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor = one_tensor("reduce", tensors)
        return self._submit(
            "reduce", tensor, opts, (tensor,), collectives.reduce, tensor, opts.rootRank, reduction_of(opts.reduceOp)
        )

    @takes_options(1, "root")
    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        tensor = one_tensor("broadcast", tensors)
        return self._submit("broadcast", tensor, opts, (tensor,), collectives.broadcast, tensor, opts.rootRank)

    @takes_options(2)
    def allgather(self, output_lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Work:
        outputs, tensor = one_list("all_gather", output_lists), one_tensor("all_gather", tensors)
        return self._submit("all_gather", tensor, opts, outputs, collectives.all_gather_list, outputs, tensor)

    @takes_options(2)
    def all_gather_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._submit("all_gather", tensor, opts, (out,), collectives.all_gather_each, (out,), (tensor,))

    @takes_options(2)
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        return self._submit("all_gather", inputs[0], opts, outputs, collectives.all_gather_each, outputs, inputs)

    @takes_options(2)
    def allgather_coalesced(self, outputs_by_rank: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        outputs = [out for outputs in outputs_by_rank for out in outputs]
        return self._submit(
            "all_gather", inputs[0], opts, outputs, collectives.all_gather_lists, outputs_by_rank, inputs
        )

    @takes_options(2, "root")
    def gather(self, output_lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Work:
        outputs, tensor = one_list("gather", output_lists), one_tensor("gather", tensors)
        return self._submit("gather", tensor, opts, outputs, collectives.gather_list, outputs, tensor, opts.rootRank)

    @takes_options(2)
    def gather_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._submit("gather", tensor, opts, (out,), collectives.gather, out, tensor, opts.rootRank)

    @takes_options(2, "root")
    def scatter(self, tensors: Tensors, input_lists: Sequence[Tensors], opts: Any) -> Work:
        out, inputs = one_tensor("scatter", tensors), one_list("scatter", input_lists)
        return self._submit("scatter", out, opts, (out,), collectives.scatter_list, out, inputs, opts.rootRank)

    @takes_options(2, "op")
    def reduce_scatter(self, tensors: Tensors, input_lists: Sequence[Tensors], opts: Any) -> Work:
        out, inputs = one_tensor("reduce_scatter", tensors), one_list("reduce_scatter", input_lists)
        return self._submit(
            "reduce_scatter",
            out,
            opts,
            (out,),
            collectives.reduce_scatter_list,
            out,
            inputs,
            reduction_of(opts.reduceOp),
        )

    @takes_options(2)
    def reduce_scatter_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Work:
        how = reduction_of(opts.reduceOp)
        return self._submit(
            "reduce_scatter", tensor, opts, (out,), collectives.reduce_scatter_each, (out,), (tensor,), how
        )

    @takes_options(2)
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        how = reduction_of(opts.reduceOp)
        return self._submit(
            "reduce_scatter", inputs[0], opts, outputs, collectives.reduce_scatter_each, outputs, inputs, how
        )

    @takes_options(4)
    def all_to_all_single(
        self, out: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int], opts: Any
    ) -> Work:
        splits = [int(part) for part in out_rows], [int(part) for part in rows]
        return self._submit("all_to_all", tensor, opts, (out,), collectives.all_to_all, out, tensor, *splits)

    @takes_options(2)
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        outputs, inputs = list(outputs), list(inputs)
        return self._submit("all_to_all", inputs[0], opts, outputs, collectives.all_to_all_list, outputs, inputs)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @takes_options(0)
    def barrier(self, opts: Any) -> Work:
        """As with NCCL, `device_ids` creates the GPU communicator, and a blocking barrier waits for its queued work."""
        if may_be_observed(None):
            return observe("barrier", None, (), lambda: self._barrier(opts))
        return self._barrier(opts)

    def _barrier(self, opts: Any) -> Work:
        if opts.device_ids and torch.cuda.is_available():
            self._comms.gpu(torch.device("cuda", opts.device_ids[0]))
        timeout = opts.timeout.total_seconds() if opts.timeout > timedelta(0) else None
        if opts.asyncOp:
            return self._host.start((), collectives.barrier, timeout, self._comms.timeout)
        self._comms.wait_for_gpu()
        self._host.run(collectives.barrier, timeout, self._comms.timeout)
        return DONE

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """This is an ordinary barrier, because a timeout in any of anyccl's barriers names the missing ranks."""
        self._host.run(collectives.barrier, timeout.total_seconds() if timeout else None, self._comms.timeout)

    def send(
        self, tensors: Tensors, peer: int | None = None, tag: int = 0, *, dstRank: int | None = None
    ) -> Work | None:
        return self._submit_message("send", tensors, peer if dstRank is None else dstRank, tag)

    def recv(
        self, tensors: Tensors, peer: int | None = None, tag: int = 0, *, srcRank: int | None = None
    ) -> Work | None:
        return self._submit_message("recv", tensors, peer if srcRank is None else srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        tensor = one_tensor("recv", tensors)
        if tensor.is_cuda and tag == 0:
            raise anyccl.UnsupportedError("recv: a GPU tensor from any rank needs a tag other than 0, at both ends")
        return observe(
            "recv", tensor, (tensor,), lambda: self._note_started(self._comms.messages.recv(tensor, None, tag))
        )

    def _submit_message(self, name: str, tensors: Tensors, peer: int | None, tag: int) -> Work | None:
        if peer is None:
            raise TypeError(f"{name}: the other rank is missing")
        message = Message(name == "send", one_tensor(name, tensors), peer)
        if (
            self._batch is None
            and not message.tensor.is_cpu
            and has_data(message.tensor)
            and (size := enclosing_batch_size())
        ):
            self._batch = _Batch(calls_left=size)
        try:
            if may_be_observed(message.tensor):
                return observe(name, message.tensor, (message.tensor,), lambda: self._transfer(message, tag))
            return self._transfer(message, tag)
        except BaseException:
            self._batch = None
            raise

    def _transfer(self, message: Message, tag: int) -> Work | None:
        sends, tensor, peer = message
        batch = self._batch
        if tensor.is_cpu or tag != 0:
            messages = self._comms.messages
            work = self._note_started((messages.send if sends else messages.recv)(tensor, peer, tag))
        elif batch is not None:
            batch.messages.append(message)
            work = None
        else:
            work = announce_to_graphs(self._transfer_in_pair(message))
        if batch is None or batch.calls_left == 0:
            return work
        batch.calls_left -= 1
        return self._end_coalescing(tensor.device) if batch.calls_left == 0 else None

    def _transfer_in_pair(self, message: Message) -> Work:
        sends, tensor, peer = message
        if peer == self.rank() or not 0 <= peer < self.size():
            raise anyccl.InvalidArgumentError(f"{peer} is not another rank of this group")
        within_pair = Message(sends, tensor, int(peer > self.rank()))
        return self._comms.gpu(tensor.device, peer).start((tensor,), exchange, [within_pair])

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = _Batch()

    def _end_coalescing(self, device: torch.device) -> Work:
        batch, self._batch = self._batch or _Batch(), None
        if batch.messages:
            tensors = [message.tensor for message in batch.messages]
            work = self._comms.gpu(tensors[0].device).start(tensors, exchange, batch.messages)
            batch.works.append(announce_to_graphs(work))
        return batch.works[0] if len(batch.works) == 1 else AllWork(batch.works)

    def set_timeout(self, timeout: timedelta) -> None:
        self._comms.set_timeout(timeout.total_seconds())

    def abort(self) -> None:
        self._comms.close(abort=True)

    def shutdown(self) -> None:
        self._comms.close(abort=False)

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # No device is listed while PyTorch sets the group up. It would take one as the sign of a C++ back end, and try
        # to attach its flight recorder to that.
        return [torch.device(name) for name in self._devices] if self._is_set_up() else []

    def _get_backend(self, device: torch.device) -> _Capabilities:
        # PyTorch passes on the `device_id` of a new group only to a back end that claims to split.
        on_gpu = device.type != "cpu"
        return _Capabilities(on_gpu, on_gpu and not self._is_set_up(), self._comms.gpu)

    def _is_set_up(self) -> bool:
        return self in dist.distributed_c10d._world.pg_map

    def _get_backend_name(self) -> str:
        return NAME

    # PyTorch's C++ calls these methods. It normally stores a group's name and description in the group's C++ back ends,
    # but this group has none.
    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    get_backend = _get_backend
    recvAnysource = recv_anysource
    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing


def group_of(function: str, group: Any) -> ProcessGroupAnyccl:
    """Returns `group`, or the default group for None, and raises unless it is one of ours."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, ProcessGroupAnyccl):
        raise anyccl.InvalidArgumentError(f'{function}: expected a process group with the back end "{NAME}"')
    return group
