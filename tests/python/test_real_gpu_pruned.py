"""With ANYCCL_TEST_GPU set: PyTorch's libraries, pruned to this GPU, give the same bits as the originals."""

import tempfile
from pathlib import Path

import pytest
import torch

from pruned_torch import assert_same_results, prune_packages


@pytest.fixture(scope="module")
def pruned():
    # pytest keeps its own folders after a run, and this one has gigabytes.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        yield folder, prune_packages("sm_{}{}".format(*torch.cuda.get_device_capability(0)), folder)


# An eager driver also loads the units that pruning has left empty.
@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
def test_products_convolutions_and_ffts_are_the_same(pruned, loading):
    libraries = ["libtorch_cuda", "libcublas", "libcublasLt", "libcudnn_engines_precompiled"]
    assert_same_results("cuda", *pruned, libraries, CUDA_MODULE_LOADING=loading)
