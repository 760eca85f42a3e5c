"""Changes the answers of vLLM's platform object, which tells vLLM what classes to use.

A platform plug-in would be the direct way to do that. But vLLM allows only one of those, and looks for none if
VLLM_TARGET_DEVICE is "cpu". So this is a general plug-in, and it adapts whichever platform vLLM has found.
"""

import os

from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.platforms import current_platform

import anyccl
from anyccl.vllm._collectives import communicators

_SWITCH = "ANYCCL_VLLM"
_REFUSED_OPTIONS = {
    "enable_elastic_ep": "vLLM's elastic expert parallelism accepts only vLLM's own communicator",
    "enable_fault_tolerance": "vLLM's fault tolerance does not rebuild a communicator of anyccl's after a fault",
}


def install() -> None:
    """Makes the groups that vLLM creates from now on in this process use anyccl. It may be called again."""
    # vLLM passes the variables of this table on to Ray's workers. It also puts their values into the key of its cache
    # of compiled models, so a graph is loaded only where the same groups use anyccl as where it was compiled.
    envs.environment_variables[_SWITCH] = lambda: [anyccl.__version__, *sorted(communicators)]
    # A worker of vLLM's logs any exception and serves the next request, so it could use a failed call's result.
    os.environ.setdefault("ANYCCL_ON_FAULT", "exit")

    # These are set on the object, so its class still gives vLLM's own answers.
    current_platform.get_device_communicator_cls = _name_of_communicator
    if current_platform.is_cpu():
        # Dynamo cannot trace into anyccl, so the calls must go through vLLM's operators, as they do on GPUs.
        current_platform.use_custom_op_collectives = lambda: True
    if envs.VLLM_BATCH_INVARIANT and (current_platform.is_cpu() or current_platform.is_cuda_alike()):
        current_platform.get_pass_manager_cls = lambda: "anyccl.vllm._fusion.PassManager"


def _name_of_communicator() -> str:
    config = get_current_vllm_config_or_none()
    for option, reason in _REFUSED_OPTIONS.items():
        if config is not None and getattr(config.parallel_config, option):
            raise anyccl.UnsupportedError(f"{reason}; unset {_SWITCH} to use it")
    return "anyccl.vllm._create.create_communicator"
