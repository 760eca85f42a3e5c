"""The fused norm as an operator, and its use by the models that ask vLLM for such a fusion in their own code."""

import functools
import importlib
import sys
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.v1.worker import ubatching

from anyccl.vllm._collectives import Collectives, communicators

_HELPER = "fused_allreduce_rms_norm"
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_SCHEDULE = "all-reduce-overlap"


def _run(tensor: Tensor, residual: Tensor, weight: Tensor, epsilon: float, group_name: str) -> None:
    # With --enable-dbo, vLLM lets another part of the batch compute during each all-reduce of tensor parallelism.
    overlaps = group_name == get_tp_group().unique_name
    if overlaps:
        ubatching.dbo_switch_to_comm_sync(_SCHEDULE)
    communicators[group_name].all_reduce_rms_norm(tensor, residual, weight, epsilon)
    if overlaps:
        ubatching.dbo_yield_and_switch_from_comm_to_compute(_SCHEDULE)


torch.library.define(
    "anyccl_vllm::all_reduce_rms_norm",
    "(Tensor(a!) tensor, Tensor(b!) residual, Tensor weight, float epsilon, str group_name) -> ()",
)
torch.library.impl("anyccl_vllm::all_reduce_rms_norm", "default", _run)
torch.library.register_fake("anyccl_vllm::all_reduce_rms_norm", lambda *_: None)
OPERATOR = torch.ops.anyccl_vllm.all_reduce_rms_norm.default


def can_fuse(tensor: Tensor, residual: Tensor, weight: Tensor) -> bool:
    """The answer must not depend on the number of rows, or else a row's bits would depend on its batch."""
    return (
        tensor.dtype in _DTYPES
        and tensor.dtype == residual.dtype == weight.dtype
        and tensor.shape == residual.shape
        and weight.shape == tensor.shape[-1:]
    )


@functools.cache
def replace_vllms_helper() -> None:
    """In batch-invariant mode, vLLM's own helper makes an all-reduce and then a separate norm.

    The imports are here because they load FlashInfer, which only a worker should do.
    """
    from vllm.model_executor.layers.layernorm import RMSNorm

    unfused = getattr(importlib.import_module(f"vllm.models.common.ops.{_HELPER}"), _HELPER)

    def fused(hidden_states: Tensor, residual: Tensor | None, norm: Any) -> Any:
        group = get_tp_group()
        if (
            isinstance(group.device_communicator, Collectives)
            and residual is not None
            and type(norm) is RMSNorm
            and norm.has_weight
            and norm.variance_size_override is None
            and can_fuse(hidden_states, residual, norm.weight)
        ):
            OPERATOR(hidden_states, residual, norm.weight.data, norm.variance_epsilon, group.unique_name)
            return hidden_states, residual
        return unfused(hidden_states, residual, norm)

    # Models import the helper by its name, and some may have done so already.
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.models.") and vars(module).get(_HELPER) is unfused:
            setattr(module, _HELPER, fused)
