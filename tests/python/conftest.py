import os
import sys

import pytest

import anyccl
from drop_in_jobs import VENDORS, Jobs
from support import EXAMPLES, torch

sys.path += [str(EXAMPLES / "torch"), str(EXAMPLES / "triton")]
os.environ.setdefault("ANYCCL_TIMEOUT", "120")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
pytest.register_assert_rewrite("pruned_torch", "random_calls", "triton_checks")

collect_ignore_glob = [] if os.environ.get("ANYCCL_TEST_GPU") else ["test_real_gpu*.py"]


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
