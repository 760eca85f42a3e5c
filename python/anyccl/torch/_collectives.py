"""The collectives in the forms that PyTorch has, built from anyccl's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from anyccl._arrays import plain_tensor
from anyccl._communicator import Communicator, Op
from anyccl._errors import InvalidArgumentError, UnsupportedError

Tensors: TypeAlias = Sequence[Tensor]


class Reduction(NamedTuple):
    op: Op = "sum"
    bitwise: Callable[[Tensor, Tensor], Tensor] | None = None
    factor: Tensor | float | None = None


_REDUCTIONS = {
    ReduceOp.SUM: Reduction("sum"),
    ReduceOp.AVG: Reduction("avg"),
    ReduceOp.PRODUCT: Reduction("prod"),
    ReduceOp.MIN: Reduction("min"),
    ReduceOp.MAX: Reduction("max"),
    ReduceOp.BAND: Reduction(bitwise=operator.and_),
    ReduceOp.BOR: Reduction(bitwise=operator.or_),
    ReduceOp.BXOR: Reduction(bitwise=operator.xor),
}
_SUM_OP = ReduceOp.SUM
SUM = _REDUCTIONS[_SUM_OP]


def reduction_of(op: Any) -> Reduction:
    # The common case comes first, because each access to a ReduceOp costs as much as a small all-reduce.
    if op == _SUM_OP:
        return SUM
    kind, factor = op.__getstate__()
    return _REDUCTIONS.get(kind) or Reduction(factor=factor)


def copy_all(destinations: Tensors, sources: Tensors) -> None:
    with torch.inference_mode():  # This mode allows writing to both parameters and inference tensors.
        for destination, source in zip(destinations, sources, strict=True):
            destination.copy_(source.view(destination.shape))


def _sizes(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _flatten(tensors: Tensors) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _unflatten_into(flat: Tensor, tensors: Tensors) -> None:
    copy_all(tensors, flat.split(_sizes(tensors)))


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Says whether the memory that the two tensors are views of has any byte in common."""
    one, other = plain_tensor(first).untyped_storage(), plain_tensor(second).untyped_storage()
    start, other_start = int(one.data_ptr()), int(other.data_ptr())
    return bool(start < other_start + other.nbytes() and other_start < start + one.nbytes())


def _retry_on_overlap(call: Callable[..., object], tensor: Tensor, *arguments: Any) -> None:
    """Makes the call, and repeats it with a copy of the input if anyccl refuses the way that it overlaps the output.

    Gloo accepts any overlap, while anyccl accepts only the in-place forms that NCCL has.
    """
    try:
        call(tensor, *arguments)
    except InvalidArgumentError:
        if not any(_overlap(tensor, each) for each in arguments if isinstance(each, Tensor)):
            raise
        call(tensor.detach().clone(), *arguments)


def _expect_one_each(function: str, comm: Communicator, tensors: Tensors, like: Tensor | None = None) -> None:
    if len(tensors) != comm.size:
        raise InvalidArgumentError(f"{function}: the list has {len(tensors)} tensors, but there are {comm.size} ranks")
    if like is not None and set(_sizes(tensors)) != {like.numel()}:
        raise InvalidArgumentError(
            f"{function}: the list's tensors have {_sizes(tensors)} elements, but each needs {like.numel()}"
        )


def _scaled(tensor: Tensor, how: Reduction) -> Tensor:
    return tensor if how.factor is None else (tensor.detach() * how.factor).to(tensor.dtype).view(tensor.shape)


def _reduced_in_steps(comm: Communicator, tensor: Tensor, how: Reduction) -> Tensor:
    """Returns an all-reduce in a new tensor, for the bitwise and pre-multiplied operators that anyccl lacks."""
    if how.bitwise is None:
        scaled = _scaled(tensor, how).contiguous()
        comm.all_reduce(scaled)
        return scaled
    if tensor.is_floating_point() or tensor.is_complex():
        raise UnsupportedError(f"bitwise reductions need integers or bool, but the tensor holds {tensor.dtype}")
    everything = tensor.new_empty(comm.size, tensor.numel())
    comm.all_gather(tensor, everything)
    return functools.reduce(how.bitwise, everything.unbind())


def all_reduce(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    if tensor.is_sparse:
        _all_reduce_sparse(comm, tensor, how)
    elif how.bitwise is None and how.factor is None:
        comm.all_reduce(tensor, how.op)
    else:
        copy_all([tensor], [_reduced_in_steps(comm, tensor, how)])


def _all_reduce_sparse(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    if how is not SUM:
        raise UnsupportedError("all_reduce: sparse tensors can only be summed")
    own = tensor.detach().coalesce()
    entries = own.indices().new_empty(comm.size)
    comm.all_gather(entries.new_tensor([own.indices().shape[1]]), entries)
    counts = entries.tolist()

    def gather_rows(rows: Tensor) -> Tensor:
        everything = rows.new_empty(sum(counts), *rows.shape[1:])
        comm.all_gather_v(rows, [count * math.prod(rows.shape[1:]) for count in counts], everything)
        return everything

    indices, values = gather_rows(own.indices().t()).t(), gather_rows(own.values())
    with torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True).coalesce())


def all_reduce_each(comm: Communicator, tensors: Tensors, how: Reduction) -> None:
    if len(tensors) == 1 or len({tensor.dtype for tensor in tensors}) > 1:
        for tensor in tensors:
            all_reduce(comm, tensor, how)
        return
    flat = _flatten(tensors)
    all_reduce(comm, flat, how)
    _unflatten_into(flat, tensors)


def reduce(comm: Communicator, tensor: Tensor, root: int, how: Reduction) -> None:
    if how.bitwise is None and how.factor is None:
        comm.reduce(tensor, root, how.op)
        return
    reduced = _reduced_in_steps(comm, tensor, how)
    if comm.rank == root:
        copy_all([tensor], [reduced])


def broadcast(comm: Communicator, tensor: Tensor, root: int) -> None:
    comm.broadcast(tensor, root)


def all_gather_each(comm: Communicator, outputs: Tensors, inputs: Tensors) -> None:
    for out, tensor in zip(outputs, inputs, strict=True):
        _retry_on_overlap(comm.all_gather, tensor, out)


def all_gather_list(comm: Communicator, outputs: Tensors, tensor: Tensor) -> None:
    _expect_one_each("all_gather", comm, outputs)
    sizes = _sizes(outputs)
    flat = tensor.new_empty(sum(sizes))
    if len(set(sizes)) == 1:
        comm.all_gather(tensor, flat)
    else:
        comm.all_gather_v(tensor, sizes, flat)
    _unflatten_into(flat, outputs)


def all_gather_lists(comm: Communicator, outputs_by_rank: Sequence[Tensors], inputs: Tensors) -> None:
    if len(outputs_by_rank) != comm.size or any(_sizes(outputs) != _sizes(inputs) for outputs in outputs_by_rank):
        raise InvalidArgumentError("all_gather_coalesced: each rank needs a list of outputs with the inputs' sizes")
    own = _flatten(inputs)
    flat = own.new_empty(comm.size * own.numel())
    comm.all_gather(own, flat)
    _unflatten_into(flat, [out for outputs in outputs_by_rank for out in outputs])


def gather(comm: Communicator, out: Tensor | None, tensor: Tensor, root: int) -> None:
    comm.gather(tensor, out, root)


def gather_list(comm: Communicator, outputs: Tensors, tensor: Tensor, root: int) -> None:
    if comm.rank != root:
        return gather(comm, None, tensor, root)
    _expect_one_each("gather", comm, outputs, tensor)
    flat = tensor.new_empty(comm.size * tensor.numel())
    gather(comm, flat, tensor, root)
    return _unflatten_into(flat, outputs)


def scatter_list(comm: Communicator, out: Tensor, inputs: Tensors, root: int) -> None:
    if comm.rank == root:
        _expect_one_each("scatter", comm, inputs, out)
    comm.scatter(_flatten(inputs) if comm.rank == root else None, out, root)


def reduce_scatter_each(comm: Communicator, outputs: Tensors, inputs: Tensors, how: Reduction) -> None:
    for out, tensor in zip(outputs, inputs, strict=True):
        if how.bitwise is not None:
            copy_all([out], [_reduced_in_steps(comm, tensor, how).view(comm.size, out.numel())[comm.rank]])
        else:
            _retry_on_overlap(comm.reduce_scatter, _scaled(tensor, how), out, how.op)


def reduce_scatter_list(comm: Communicator, out: Tensor, inputs: Tensors, how: Reduction) -> None:
    _expect_one_each("reduce_scatter", comm, inputs)
    sizes, flat = _sizes(inputs), _flatten(inputs)
    if len(set(sizes)) == 1:
        reduce_scatter_each(comm, [out], [flat], how)
    elif how.bitwise is None:
        comm.reduce_scatter_v(_scaled(flat, how), sizes, out, how.op)
    else:
        all_reduce(comm, flat, how)
        copy_all([out], [flat.split(sizes)[comm.rank]])


def all_to_all(comm: Communicator, out: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int]) -> None:
    send_counts, recv_counts = _counts_of_rows(comm, tensor, rows), _counts_of_rows(comm, out, out_rows)
    if rows or out_rows:
        _retry_on_overlap(comm.all_to_all_v, tensor, send_counts, recv_counts, out)
    else:
        _retry_on_overlap(comm.all_to_all, tensor, out)


def _counts_of_rows(comm: Communicator, tensor: Tensor, splits: Sequence[int]) -> list[int]:
    rows, *rest = tensor.shape or (1,)
    parts = splits or [rows // comm.size] * comm.size
    if len(parts) != comm.size or sum(parts) != rows:
        raise InvalidArgumentError(
            f"all_to_all_single: {comm.size} ranks cannot share {rows} rows "
            + (f"as {list(splits)}" if splits else "equally")
        )
    return [part * math.prod(rest) for part in parts]


def all_to_all_list(comm: Communicator, outputs: Tensors, inputs: Tensors) -> None:
    _expect_one_each("all_to_all", comm, outputs)
    _expect_one_each("all_to_all", comm, inputs)
    flat = outputs[0].new_empty(sum(_sizes(outputs)))
    comm.all_to_all_v(_flatten(inputs), _sizes(inputs), _sizes(outputs), flat)
    _unflatten_into(flat, outputs)


def barrier(comm: Communicator, timeout: float | None, usual_timeout: float) -> None:
    if timeout is None:
        return comm.barrier()
    comm.set_timeout(timeout)
    try:
        return comm.barrier()
    finally:
        comm.set_timeout(usual_timeout)
