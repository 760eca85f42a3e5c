"""With ANYCCL_TEST_GPU set: anyccl.triton on each provider, with all ranks on one real GPU."""

import concurrent.futures
import os
import sys

import pytest

import anyccl
from support import EXAMPLES, run
from triton_checks import CHECKS
from triton_checks import run as run_checks

ONE_GPU = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_RUNTIME_CONNECT": "0",
    "NCCL_MAX_CTAS": "8",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_DISABLE_NCCL": "1",
    "NVSHMEM_DISABLE_NVLS": "1",
    "NVSHMEM_SYMMETRIC_SIZE": "512M",
}


@pytest.fixture(autouse=True)
def _share_the_gpu(monkeypatch):
    for name, value in ONE_GPU.items():
        monkeypatch.setenv(name, value)


def on_threads(size, backend, provider):
    hosts, comms = anyccl.init_all(size), anyccl.init_all(["cuda:0"] * size, backend=backend)
    with concurrent.futures.ThreadPoolExecutor(size) as threads:
        ranks = [threads.submit(run_checks, CHECKS, *pair, provider) for pair in zip(comms, hosts, strict=True)]
    errors = [error for rank in ranks if (error := rank.exception()) is not None]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, anyccl.AbortedError))


def on_processes(size, provider, checks, force_network=False):
    def work(host):
        run_checks(checks, anyccl.init("cuda:0", backend="direct"), host, provider, force_network)

    anyccl.spawn(work, size, timeout=240)


def test_ipc_between_threads():
    anyccl.spawn(lambda: on_threads(4, "direct", "ipc"), 1)


def test_ipc_between_processes():
    on_processes(3, "ipc", CHECKS)


def test_nccl_windows():
    version = anyccl.machine_report()["libraries"]["nccl"]["version"] or "0"
    if tuple(map(int, version.split("."))) < (2, 30):
        pytest.skip(f"ranks that share a GPU have windows from NCCL 2.30 on, but this is {version}")
    anyccl.spawn(lambda: on_threads(2, "vendor", "nccl"), 1)


def test_nvshmem():
    on_processes(2, "nvshmem", CHECKS)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_the_network_route(check):
    """One by one, since each kernel takes seconds to link."""
    on_processes(2, "nvshmem", [check], force_network=True)


@pytest.mark.parametrize(
    ("example", "line"),
    [
        ("one_shot", "rank 1: the sums are [3.0]"),
        ("ring", "rank 0: got [4.0]"),
        ("gather_matmul", "rank 1: the product"),
    ],
)
def test_the_examples(example, line):
    command = [sys.executable, "-m", "anyccl", "run", "-n", 2, "--", sys.executable, EXAMPLES / f"triton/{example}.py"]
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    assert line in run(*command, env={**os.environ, "CUDA_VISIBLE_DEVICES": first_gpu}, timeout=200).stdout
