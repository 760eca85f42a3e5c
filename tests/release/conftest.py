import pytest

pytest.register_assert_rewrite("formats", "toolchain")

from toolchain import Toolchain, kernel_source  # noqa: E402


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
