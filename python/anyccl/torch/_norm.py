"""The all-reduce that is fused with a residual add and an RMSNorm, as an operator that `torch.compile` can trace."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from anyccl._communicator import Communicator
from anyccl.torch._calls import runner_of

_OPERATOR = "anyccl::all_reduce_rms_norm"


def all_reduce_rms_norm(
    tensor: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6, group: Any = None
) -> Tensor:
    """Adds the sum of the ranks' tensors to `residual`, and overwrites `tensor` with the RMSNorm of that.

    Returns `tensor`. There is no backward pass.
    """
    torch.ops.anyccl.all_reduce_rms_norm(tensor, residual, weight, epsilon, _name_of(group), None, None, None, True)
    return tensor


def all_reduce_rms_norm_fp8(
    tensor: Tensor,
    residual: Tensor,
    weight: Tensor,
    epsilon: float = 1e-6,
    group: Any = None,
    *,
    scale: Tensor | None = None,
    keep_output: bool = False,
) -> tuple[Tensor, Tensor]:
    """Like `all_reduce_rms_norm`, but returns the norm divided by a scale, as float8_e4m3fn, and that scale.

    `scale` is one float32 on the tensor's device. Without it, each row gets a scale of its own. `tensor` is left with
    the unquantised norm if `keep_output` is set, and otherwise with undefined values.
    """
    quantized = torch.empty_like(tensor, dtype=torch.float8_e4m3fn, memory_format=torch.contiguous_format)
    row_scales = None
    if scale is None:
        rows = tensor.shape[: tensor.dim() - weight.dim()]
        row_scales = tensor.new_empty((*rows, *[1] * weight.dim()), dtype=torch.float32)
    torch.ops.anyccl.all_reduce_rms_norm(
        tensor, residual, weight, epsilon, _name_of(group), quantized, scale, row_scales, keep_output
    )
    return quantized, row_scales if scale is None else scale  # type: ignore[return-value]


def _name_of(group: Any) -> str:
    """An operator's arguments cannot be a process group. The empty name stands for the default one."""
    return "" if group is None else group if isinstance(group, str) else str(group.group_name)


def _run(
    tensor: Tensor,
    residual: Tensor,
    weight: Tensor,
    epsilon: float,
    group_name: str,
    quantized: Tensor | None,
    scale: Tensor | None,
    row_scales: Tensor | None,
    keep_output: bool,
) -> None:
    def call(comm: Communicator) -> None:
        if quantized is None:
            comm.all_reduce_rms_norm(tensor, residual, weight, epsilon)
            return
        comm.all_reduce_rms_norm_fp8(
            tensor,
            residual,
            weight,
            quantized,
            row_scales if scale is None else scale,
            "per_row" if scale is None else "static",
            epsilon,
            out=tensor if keep_output else None,
        )

    group = dist.distributed_c10d._resolve_process_group(group_name) if group_name else None  # type: ignore[arg-type,attr-defined,unused-ignore]
    runner_of("all_reduce_rms_norm", group, tensor.device).run(call)


torch.library.define(
    _OPERATOR,
    "(Tensor(a!) tensor, Tensor(b!) residual, Tensor weight, float epsilon, str group_name, Tensor(c!)? quantized, "
    "Tensor? scale, Tensor(d!)? row_scales, bool keep_output) -> ()",
)
torch.library.impl(_OPERATOR, "default", _run)
torch.library.register_fake(_OPERATOR, lambda *_: None)
