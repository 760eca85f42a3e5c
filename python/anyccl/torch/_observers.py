"""What PyTorch's profiler, tracers and compiled graphs learn of a call. The group's calls bypass the dispatcher."""

import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._distributed_c10d import (  # type: ignore[attr-defined,unused-ignore]
    _allow_inflight_collective_as_graph_input,
    _register_work,
)
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import profiler
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from anyccl._errors import UnsupportedError
from anyccl.torch._work import NO_TIMEOUT, Work

_Outcome = TypeVar("_Outcome")
_is_jit_tracing = torch._C._is_tracing


def may_be_observed(tensor: Tensor | None) -> bool:
    """Says quickly whether a call on this tensor has to go through `observe`."""
    return (
        (tensor is not None and (type(tensor) is not Tensor or tensor.is_meta))
        or profiler._is_profiler_enabled
        or is_in_torch_dispatch_mode()
        or _is_jit_tracing()
    )


def observe(name: str, tensor: Tensor | None, result: Sequence[Tensor], run: Callable[[], _Outcome]) -> _Outcome | Work:
    """Makes the call as an event of the profiler, unless its tensor has no data. Raises if a trace would lack it."""
    if (_is_jit_tracing() and not _is_in_autograd_function()) or _is_fx_tracing():
        raise UnsupportedError(
            f"{name}: the trace would lack this call; use torch.compile, or the functions of "
            "torch.distributed._functional_collectives"
        )
    if tensor is not None and not has_data(tensor):
        return Work(result)
    with torch._C._profiler._RecordFunctionFast("anyccl:" + name, [] if tensor is None else [tensor]):
        return run()


def has_data(tensor: Tensor) -> bool:
    return not (tensor.is_meta or (type(tensor) is not Tensor and is_fake(tensor)))


def _is_in_autograd_function() -> bool:
    """The JIT records such a function whole. Only its `forward` and inference mode turn forward gradients off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _is_fx_tracing() -> bool:
    if not is_in_torch_dispatch_mode():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # Importing this takes most of a second.

    return get_proxy_mode() is not None


def announce_to_graphs(work: Work) -> Work:
    """Lets a compiled graph wait for the call, if the program has asked PyTorch for that."""
    return _AnnouncedWork(work) if _allow_inflight_collective_as_graph_input() else work


# For each storage, the announced calls whose `wait` has not been called.
_unwaited: weakref.WeakKeyDictionary[Any, weakref.WeakSet[Work]] = weakref.WeakKeyDictionary()


class _AnnouncedWork(Work):
    """A call that PyTorch's `wait_tensor` finds by any of its result tensors."""

    def __init__(self, work: Work) -> None:
        super().__init__(work.result())
        self._work: Any = work
        self._announced = [tensor for tensor in self._result if not tensor.is_sparse]
        for tensor in self._announced:
            _register_work(tensor, work)
            _unwaited.setdefault(tensor.untyped_storage(), weakref.WeakSet()).add(work)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._work.wait(timeout)
        # Only `wait_tensor` removes an entry from PyTorch's registry, which would keep the tensors alive. But it waits
        # for all calls on a storage, so it is left to the last of them.
        while self._announced:
            tensor = self._announced.pop()
            others = _unwaited[tensor.untyped_storage()]
            others.discard(self._work)
            if all(other.is_completed() for other in others):
                torch.ops._c10d_functional.wait_tensor(tensor)
        return True

    def is_completed(self) -> bool:
        return bool(self._work.is_completed())

    def get_future(self) -> Any:
        return self._work.get_future()

    def source_rank(self) -> int:
        return int(self._work.source_rank())

    _source_rank = source_rank
