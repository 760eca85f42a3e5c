"""The methods of vLLM's device communicator that anyccl replaces.

On a GPU, each call is queued on PyTorch's current stream and its result comes from PyTorch's allocator. Nothing waits
for the GPU, so vLLM can capture all of them in its graphs.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase

import anyccl

communicators: weakref.WeakValueDictionary[str, anyccl.Communicator] = weakref.WeakValueDictionary()
"""The communicator of each group that uses anyccl. In a compiled graph, a group is known only by its name."""


class Collectives(DeviceCommunicatorBase):
    """Goes in front of the platform's own class. No call changes its input, and the names of arguments are vLLM's."""

    def __init__(self, comm: anyccl.Communicator, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._comm = communicators[self.unique_name] = comm

    def all_reduce(self, input_: Tensor) -> Tensor:
        # vLLM has told the compiler that the result has the strides of empty_like.
        output = torch.empty_like(input_)
        self._comm.all_reduce(input_, out=output)
        return output

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        shape = list(input_.shape)
        parts = input_.new_empty((self._comm.size, *shape))
        self._comm.all_gather(input_, parts)
        shape[dim] *= self._comm.size
        return parts.movedim(0, dim % input_.dim()).contiguous().view(shape)

    def all_gatherv(
        self, input_: Tensor | Sequence[Tensor], dim: int = 0, sizes: Sequence[int] | None = None
    ) -> Tensor | list[Tensor]:
        if isinstance(input_, Tensor):
            return self._gather_shares(input_, dim, sizes)
        return [self._gather_shares(each, dim, sizes) for each in input_]

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        return self.reduce_scatterv(input_, dim)

    def reduce_scatterv(self, input_: Tensor, dim: int = -1, sizes: Sequence[int] | None = None) -> Tensor:
        output = input_.new_empty(self._shape_of_share(input_, dim, sizes))
        return self._reduce_into_share(input_, output, dim, sizes)

    def reduce_scatterv_into_output(
        self, input_: Tensor, output: Tensor, dim: int = -1, sizes: Sequence[int] | None = None
    ) -> Tensor:
        if (shape := self._shape_of_share(input_, dim, sizes)) != list(output.shape):
            raise anyccl.InvalidArgumentError(f"reduce_scatter: `output` is {list(output.shape)}; expected {shape}")
        return self._reduce_into_share(input_, output, dim, sizes)

    # Models with sequence parallelism try these two first. None sends them on to the methods above.
    def custom_all_gather(self, input_: Tensor) -> None:
        return None

    def custom_reduce_scatter(self, input_: Tensor) -> None:
        return None

    def destroy(self) -> None:
        communicators.pop(self.unique_name, None)
        self._comm.close()
        super().destroy()

    def _gather_shares(self, share: Tensor, dim: int, sizes: Sequence[int] | None) -> Tensor:
        if sizes is not None and (len(sizes) != self._comm.size or sizes[self._comm.rank] != share.shape[dim]):
            raise anyccl.InvalidArgumentError(
                f"all_gatherv: rank {self._comm.rank} of {self._comm.size} has {share.shape[dim]} rows, "
                f"but `sizes` is {list(sizes)}"
            )
        if sizes is None or _are_equal(sizes):
            return self.all_gather(share, dim)
        rows = share.movedim(dim, 0)
        whole = rows.new_empty((sum(sizes), *rows.shape[1:]))
        self._comm.all_gather_v(rows, _counts(rows, sizes), whole)
        return whole.movedim(0, dim).contiguous()

    def _shape_of_share(self, whole: Tensor, dim: int, sizes: Sequence[int] | None) -> list[int]:
        shape, ranks = list(whole.shape), self._comm.size
        shares = [shape[dim] // ranks] * ranks if sizes is None else list(sizes)
        if len(shares) != ranks or sum(shares) != shape[dim]:
            raise anyccl.InvalidArgumentError(
                f"reduce_scatter: {ranks} ranks cannot share {shape[dim]} rows as {shares}"
            )
        shape[dim] = shares[self._comm.rank]
        return shape

    def _reduce_into_share(self, whole: Tensor, share: Tensor, dim: int, sizes: Sequence[int] | None) -> Tensor:
        rows, output = whole.movedim(dim, 0), share.movedim(dim, 0)
        if sizes is None or _are_equal(sizes):
            self._comm.reduce_scatter(rows, output)
        else:
            self._comm.reduce_scatter_v(rows, _counts(rows, sizes), output)
        return share


class OutOfPlace(DeviceCommunicatorBase):
    """Goes in front of vLLM's class for CPUs in a group that does not use anyccl.

    That class reduces in place. But the plug-in sends every group's calls through vLLM's operators, which promise the
    compiler that they leave their inputs alone.
    """

    def all_reduce(self, input_: Tensor) -> Any:
        return super().all_reduce(input_.clone())


def _are_equal(sizes: Sequence[int]) -> bool:
    """The collectives with one count have more algorithms to choose from."""
    return len(set(sizes)) == 1


def _counts(rows: Tensor, sizes: Sequence[int]) -> list[int]:
    return [size * math.prod(rows.shape[1:]) for size in sizes]
