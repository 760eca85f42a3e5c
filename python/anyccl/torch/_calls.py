"""The calls of one rank of a process group, in the forms that PyTorch's back ends take."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import anyccl
from anyccl import _store_bootstrap
from anyccl.torch import _collectives as collectives
from anyccl.torch._arguments import one_list, one_tensor, takes_options
from anyccl.torch._collectives import Tensors, reduction_of
from anyccl.torch._communicators import GroupCommunicators
from anyccl.torch._gpu import GpuRunner
from anyccl.torch._host import HostRunner
from anyccl.torch._messages import Message, exchange
from anyccl.torch._work import DONE, AllWork, Work

NAME = "anyccl"


@dataclasses.dataclass
class Batch:
    messages: list[Message] = dataclasses.field(default_factory=list)
    works: list[Work] = dataclasses.field(default_factory=list)


def connect(
    store: Any, rank: int, size: int, timeout: timedelta, comm: anyccl.Communicator | None = None
) -> GroupCommunicators:
    seconds = timeout.total_seconds()
    if timeout == dist.constants.default_pg_timeout:
        seconds = _store_bootstrap.default_timeout() or seconds
    return GroupCommunicators(store, rank, size, seconds, comm)


def _seconds_if_set(timeout: timedelta | None) -> float | None:
    """PyTorch's options have a negative timeout until one is set."""
    return timeout.total_seconds() if timeout and timeout > timedelta(0) else None


class GroupCalls:
    """Both the native back end and the process group in Python derive from this."""

    def __init__(self, comms: GroupCommunicators) -> None:
        self._comms = comms
        self._host = comms.host
        self._batch: Batch | None = None

    def runner(self, device: torch.device) -> HostRunner | GpuRunner:
        """Returns what runs this group's calls on tensors of that device."""
        return self._host if device.type == "cpu" else self._comms.gpu(device)

    def announce_batch(self, size: int, device: torch.device) -> None:
        """Says that `batch_isend_irecv` is about to send and receive this many tensors."""

    def _observe(self, name: str, like: Tensor | None, result: Tensors, run: Callable[[], Any]) -> Any:
        """Every call runs through this. Under PyTorch's dispatcher there is nothing to add."""
        return run()

    def _note_started(self, work: Work) -> Work:
        if self._batch is not None:
            self._batch.works.append(work)
        return work

    def _submit(self, name: str, like: Tensor, opts: Any, result: Tensors, *call: Any) -> Work:
        """`call` holds one of the functions of `collectives`, and then its arguments."""

        def run() -> Work:
            runner = self._host if like.is_cpu else self._comms.gpu(like.device)
            if opts.asyncOp:
                return self._note_started(runner.start(result, *call))
            runner.run(*call)
            return DONE

        work: Work = self._observe(name, like, result, run)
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

    @takes_options(0)
    def barrier(self, opts: Any) -> Any:
        """As with NCCL, `device_ids` creates the GPU communicator, and a blocking barrier waits for its queued work."""
        return self._observe("barrier", None, (), lambda: self._barrier(opts))

    def _barrier(self, opts: Any) -> Work:
        if opts.device_ids and torch.cuda.is_available():
            self._comms.gpu(torch.device("cuda", opts.device_ids[0]))
        timeout = _seconds_if_set(opts.timeout)
        if opts.asyncOp:
            return self._host.start((), collectives.barrier, timeout, self._comms.timeout)
        self._comms.wait_for_gpu()
        self._host.run(collectives.barrier, timeout, self._comms.timeout)
        return DONE

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """This is an ordinary barrier, because a timeout in any of anyccl's barriers names the missing ranks."""
        self._host.run(collectives.barrier, _seconds_if_set(timeout), self._comms.timeout)

    def send(self, tensors: Tensors, peer: int | None = None, tag: int = 0, *, dstRank: int | None = None) -> Any:
        return self._submit_message("send", tensors, peer if dstRank is None else dstRank, tag)

    def recv(self, tensors: Tensors, peer: int | None = None, tag: int = 0, *, srcRank: int | None = None) -> Any:
        return self._submit_message("recv", tensors, peer if srcRank is None else srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Any:
        tensor = one_tensor("recv", tensors)
        if tensor.is_cuda and tag == 0:
            raise anyccl.UnsupportedError("recv: a GPU tensor from any rank needs a tag other than 0, at both ends")
        return self._observe(
            "recv", tensor, (tensor,), lambda: self._note_started(self._comms.messages.recv(tensor, None, tag))
        )

    def _submit_message(self, name: str, tensors: Tensors, peer: int | None, tag: int) -> Any:
        if peer is None:
            raise TypeError(f"{name}: the other rank is missing")
        message = Message(name == "send", one_tensor(name, tensors), peer)
        try:
            return self._observe(name, message.tensor, (message.tensor,), lambda: self._transfer(message, tag))
        except BaseException:
            self._batch = None
            raise

    def _transfer(self, message: Message, tag: int) -> Work | None:
        sends, tensor, peer = message
        if tensor.is_cpu or tag != 0:
            messages = self._comms.messages
            return self._note_started((messages.send if sends else messages.recv)(tensor, peer, tag))
        if self._batch is not None:
            self._batch.messages.append(message)
            return None
        rank = self._host.comm.rank
        if peer == rank or not 0 <= peer < self._host.comm.size:
            raise anyccl.InvalidArgumentError(f"{peer} is not another rank of this group")
        within_pair = Message(sends, tensor, int(peer > rank))
        return self._note_started(self._comms.gpu(tensor.device, peer).start((tensor,), exchange, [within_pair]))

    def start_batch(self, device: torch.device | None = None) -> None:
        self._batch = Batch()

    def end_batch(self, device: torch.device | None = None) -> Work:
        batch, self._batch = self._batch or Batch(), None
        if batch.messages:
            tensors = [message.tensor for message in batch.messages]
            work = self._comms.gpu(tensors[0].device).start(tensors, exchange, batch.messages)
            batch.works.append(self._note_started(work))
        return batch.works[0] if len(batch.works) == 1 else AllWork(batch.works)

    def set_timeout(self, timeout: timedelta) -> None:
        self._comms.set_timeout(timeout.total_seconds())

    def abort(self) -> None:
        self._comms.close(abort=True)

    def shutdown(self) -> None:
        self._comms.close(abort=False)


def calls_of(group: Any, device: torch.device) -> GroupCalls | None:
    """Returns what makes the group's calls on that device, if that is anyccl."""
    if GroupCalls in type(group).__mro__:
        own: GroupCalls = group
        return own
    if not isinstance(group, dist.ProcessGroup) or torch.device(device.type) not in group._device_types:
        return None
    calls = getattr(group._get_backend(device), "calls", None)
    return calls if isinstance(calls, GroupCalls) else None


def is_ours(group: Any) -> bool:
    """Says whether anyccl makes the group's calls on any type of device."""
    return any(calls_of(group, torch.device(device)) is not None for device in ("cpu", "cuda"))


def runner_of(function: str, group: Any, device: torch.device) -> HostRunner | GpuRunner:
    """The group may be None for the default one. This raises unless it is one of ours."""
    calls = calls_of(dist.group.WORLD if group is None else group, device)
    if calls is None:
        raise anyccl.InvalidArgumentError(f'{function}: expected a process group with the back end "{NAME}"')
    return calls.runner(device)
