"""The several forms in which the methods of a process group take their arguments."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from anyccl._errors import InvalidArgumentError

_OPTIONS_CLASSES = frozenset(value for name, value in vars(c10d).items() if name.endswith("Options"))

# PyTorch's names for the operands. Every method takes those that it has in this order.
_OPERANDS = (
    *("output", "outputs", "output_tensor", "output_tensors", "output_lists", "outputTensor"),
    *("input", "inputs", "input_tensor", "input_tensors", "input_list", "inputTensor", "tensor", "tensors"),
    *("output_split_sizes", "input_split_sizes"),
)


class _ShortForm:
    """Stands in for one of PyTorch's options objects, when the caller has passed plain arguments instead."""

    asyncOp = True
    device_ids = ()

    def __init__(self, root: int = 0, op: Any = dist.ReduceOp.SUM, timeout: timedelta | None = None) -> None:
        self.rootRank = root
        self.reduceOp = op if type(op) is dist.ReduceOp else dist.ReduceOp(op)
        self.timeout = timeout or timedelta(0)


def takes_options(operands: int, *short_form: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a method that takes `operands` arguments and then an options object.

    Callers may then leave the options out, or pass the arguments that `short_form` names in their place.
    """

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def in_any_form(self: object, *given: Any, **named: Any) -> Any:
            if given and type(given[-1]) in _OPTIONS_CLASSES:
                return method(self, *given)
            if len(given) < operands:
                given += tuple(named.pop(name) for name in _OPERANDS if name in named)
            named.update(zip((*short_form, "timeout"), given[operands:], strict=False))
            return method(self, *given[:operands], named.pop("opts", None) or _ShortForm(**named))

        return in_any_form

    return decorate


def one_tensor(function: str, tensors: Any) -> Tensor:
    if type(tensors) is not list and isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise InvalidArgumentError(f"{function}: expected one tensor for this rank, but got {len(tensors)}")
    tensor: Tensor = tensors[0]
    return tensor


def one_list(function: str, lists: Any) -> list[Tensor]:
    if len(lists) == 0 or isinstance(lists[0], Tensor):
        return list(lists)
    return list(one_tensor(function, lists))
