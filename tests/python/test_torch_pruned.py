"""What a CPU can check of test_real_gpu_pruned.py: the pruned libraries load, and their host code still works."""

import json
import shutil

import pytest

from drop_in_jobs import ANYCCL
from pruned_torch import INSTALLED, assert_same_results, prune_packages
from support import FULL, run, run_python


def coverage_of_files(folder):
    report = json.loads(
        run(ANYCCL, "fatbin", "list", "torch", "nvidia", "--require=sm_90", "--json", cwd=folder).stdout
    )
    return {file["path"]: file["required"][0] for file in report["files"]}


def test_an_h100_can_run_all_of_pytorchs_libraries():
    verdicts = {path.rpartition("/")[2].split(".")[0]: need for path, need in coverage_of_files(INSTALLED).items()}
    assert verdicts["libcublas"]["coverage"] == "partial"
    assert all(verdicts[name]["runs"] for name in ("libtorch_cuda", "libcublasLt", "libcudnn_ops", "libcufft"))


@pytest.mark.skipif(not FULL, reason="it writes gigabytes, so it runs only with --full")
def test_pytorch_works_with_pruned_libraries(tmp_path):
    folder = tmp_path.resolve() / "packages"
    try:
        smaller = prune_packages("sm_90", folder)
        covered = [{path: need["covered"] for path, need in coverage_of_files(f).items()} for f in (INSTALLED, folder)]
        assert covered[0] == covered[1]
        assert_same_results("cpu", folder, smaller, ["libtorch_cuda", "libcublas", "libcublasLt"])
        # PyTorch loads cuDNN's engines only when a GPU needs them.
        cudnn = [str(path) for path in smaller if path.name.startswith("libcudnn")]
        assert cudnn
        run_python(f"import ctypes; [ctypes.CDLL(path) for path in {cudnn}]")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
