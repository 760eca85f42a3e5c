import os
import sys

import pytest

import anyccl
from drop_in_jobs import VENDORS, Jobs
from support import EXAMPLES, FAKES, torch

sys.path += [str(EXAMPLES / "torch"), str(EXAMPLES / "triton")]
os.environ.setdefault("ANYCCL_TIMEOUT", "120")
os.environ.setdefault("ANYCCL_CACHE_DIR", str(FAKES.parents[1] / "cache"))
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
pytest.register_assert_rewrite("pruned_torch", "random_calls", "triton_checks")

collect_ignore_glob = [] if os.environ.get("ANYCCL_TEST_GPU") else ["test_real_gpu*.py", "test_vllm_gpu.py"]


def compile_adapter():
    """Otherwise the first ranks would compile it, and say so, inside the test."""
    from anyccl.torch import _adapter

    _adapter.build()


@pytest.fixture(autouse=True)
def _adapter_is_compiled(request):
    if request.path.name.startswith(("test_torch", "test_real_gpu")):
        compile_adapter()


@pytest.fixture(params=["adapter", "python_alone"])
def has_adapter(request, monkeypatch):
    """Runs the test on the native back end, and on the process group of machines that have no compiler."""
    monkeypatch.setenv("ANYCCL_TORCH_ADAPTER", str(int(request.param == "adapter")))
    if request.param == "adapter":
        compile_adapter()
    return request.param == "adapter"


@pytest.fixture
def dtype(request):
    if isinstance(request.param, str) and request.param.startswith("torch."):
        return getattr(torch(), request.param.removeprefix("torch."))
    return request.param


@pytest.fixture
def ranks():
    """Three ranks, for the test's own thread to drive."""
    comms = anyccl.init_all(3)
    yield comms
    for comm in comms:
        comm.close()


@pytest.fixture(params=VENDORS)
def jobs(request, tmp_path):
    return Jobs(request.param, tmp_path)
