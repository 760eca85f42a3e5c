"""Decides which of vLLM's groups get anyccl, and makes their device communicators."""

from typing import Any

import torch
import torch.distributed as dist
from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname

import anyccl
from anyccl.vllm import _norm
from anyccl.vllm._collectives import Collectives, OutOfPlace

_MOST_DIRECT_RANKS = 8
# vLLM shows only the messages of loggers below its own.
_logger = init_logger("vllm.anyccl")


def create_communicator(cpu_group: dist.ProcessGroup, device: torch.device, unique_name: str, **others: Any) -> Any:
    """vLLM calls this in place of its communicator's class.

    The result always derives from that class. vLLM checks for it, and needs it for messages and for experts.
    """
    arguments = {"cpu_group": cpu_group, "device": device, "unique_name": unique_name, **others}
    own_class = resolve_obj_by_qualname(type(current_platform).get_device_communicator_cls())
    kind = unique_name.partition(":")[0]
    if reason := _reason_to_decline(kind, cpu_group, device):
        _logger.info("Group %s keeps vLLM's own collectives, because %s.", unique_name, reason)
        return (_derive(OutOfPlace, own_class) if device.type == "cpu" else own_class)(**arguments)

    comm = _connect(cpu_group, device)
    _logger.info("Group %s uses anyccl: %s.", unique_name, comm.description)
    if envs.VLLM_BATCH_INVARIANT and kind == "tp":
        _norm.replace_vllms_helper()
    return _derive(Collectives, own_class)(comm, **arguments)


def _derive(mixin: type, own_class: type) -> type:
    return type(f"{mixin.__name__}{own_class.__name__}", (mixin, own_class), {})


def _reason_to_decline(kind: str, cpu_group: dist.ProcessGroup, device: torch.device) -> str | None:
    """Collective. All ranks get the same answer."""
    if device.type not in ("cpu", "cuda"):
        return f"anyccl does not run on {device.type}"
    if kind == "pp":
        return "the stages of a pipeline only pass messages"
    if kind == "eplb":
        return "the balancer of experts never calls the group's collectives"
    if envs.VLLM_BATCH_INVARIANT and device.type == "cuda" and cpu_group.size() > _MOST_DIRECT_RANKS:
        return f"the plug-in gives fixed bits on at most {_MOST_DIRECT_RANKS} GPUs"
    hosts = [None] * cpu_group.size()
    dist.all_gather_object(hosts, anyccl.host_id(), cpu_group)
    return "its ranks are on several hosts" if len(set(hosts)) > 1 else None


def _connect(cpu_group: dist.ProcessGroup, device: torch.device) -> anyccl.Communicator:
    config = get_current_vllm_config_or_none()
    timeout = None if config is None else config.parallel_config.distributed_timeout_seconds
    if device.type == "cpu":
        return anyccl.init(device, cpu_group, timeout=timeout)

    # In its batch-invariant mode vLLM restricts NCCL to one channel. `hybrid` would time NCCL in that state, and store
    # a tuning table that misleads the host's other jobs.
    backend = "direct" if envs.VLLM_BATCH_INVARIANT else None
    comm = anyccl.init(device, cpu_group, backend=backend, timeout=timeout)
    # The kernels take their memory in their first call. That must come before vLLM gives the free memory to its cache
    # of keys and values, and before it captures a graph.
    comm.all_reduce(torch.zeros(4096, dtype=torch.bfloat16, device=device))
    comm.wait()
    return comm
