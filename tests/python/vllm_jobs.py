"""Starts ranks in which vLLM finds the plug-in by its entry point, and sets up vLLM's groups as its worker does."""

import contextlib
import os

import tomllib

from support import ROOT

ENTRY_POINTS = "vllm.general_plugins"


def prepare(folder, monkeypatch, device, **variables):
    """Gives the processes that the test starts what pip would install, and keeps vLLM off the network."""
    entries = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][ENTRY_POINTS]
    about = folder / "anyccl-0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: anyccl\nVersion: 0\n")
    (about / "entry_points.txt").write_text(f"[{ENTRY_POINTS}]\nanyccl = {entries['anyccl']}\n")
    (folder / "anyccl_autoload").symlink_to(ROOT / "python/anyccl_autoload")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    variables |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
    variables |= {"VLLM_CACHE_ROOT": str(folder / "cache"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    if device == "cpu":
        # vLLM refuses x86 CPUs without a driver for Triton, but does not look for one if the GPUs are hidden.
        variables |= {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@contextlib.contextmanager
def tensor_parallel_group(store):
    """Yields vLLM's coordinator of all ranks. They meet in the file `store`, and on GPUs they share the first."""
    import torch
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    if current_platform.is_cpu():
        from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass

        # This pass looks up vLLM's own kernels, which the wheel lacks for CPUs. It changes only the calls of those.
        FixFunctionalizationPass.__call__ = lambda self, graph: None
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.set_custom_all_reduce(False)
    with set_current_vllm_config(VllmConfig()), torch.no_grad():
        distributed.init_distributed_environment(size, rank, f"file://{store}", 0, current_platform.dist_backend)
        distributed.ensure_model_parallel_initialized(size, 1)
        yield distributed.get_tp_group()
        distributed.destroy_model_parallel()
        distributed.destroy_distributed_environment()
