import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("archives", "bisecting", "faults", "formats", "servers", "snapshots", "toolchain")

from isolation import github, own_environment, server  # noqa: E402, F401
from servers import Minio  # noqa: E402
from snapshots import Project  # noqa: E402
from toolchain import ROOT, Toolchain, kernel_source  # noqa: E402


@pytest.fixture(scope="session")
def therock():
    if "ANYCCL_TEST_DATA" not in os.environ:
        pytest.skip("ANYCCL_TEST_DATA does not name the folder with TheRock's files")
    return Path(os.environ["ANYCCL_TEST_DATA"]) / "therock"


@pytest.fixture(scope="session")
def conda_programs():
    folder = ROOT / ".cache/conda/bin"
    if not folder.exists() and "CI" not in os.environ:
        pytest.skip("./dev found no micromamba, mamba or conda to install MinIO and actionlint with")
    return folder


@pytest.fixture(scope="session")
def minio_server(conda_programs, tmp_path_factory):
    with Minio(conda_programs / "minio", tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture
def minio(minio_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio_server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", Minio.USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", Minio.PASSWORD)
    return minio_server


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo")


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def hip_objects(tools):
    """Units for different sets of architectures, one of them compressed."""
    return [
        tools.hip(kernel_source("first", 50_000), ["gfx942"]),
        tools.hip(kernel_source("second", 50_000), ["gfx942", "gfx1100", "gfx90a:xnack+", "gfx90a:xnack-"]),
        tools.hip(kernel_source("third"), ["gfx942", "gfx1100", "gfx90a"], "--offload-compress"),
    ]


@pytest.fixture(scope="session")
def cuda_objects(tools):
    return [
        tools.cuda(kernel_source("fourth", 50_000), ["sm_80", "sm_86", "sm_90", "compute_90"]),
        tools.cuda(kernel_source("fifth", 50_000), ["sm_80", "compute_80"]),
    ]
