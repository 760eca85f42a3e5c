"""Divides the tests between those that need PyTorch and the others. `./dev test` selects them with -m."""

import fnmatch
import os

import pytest

# These files import PyTorch or Triton as soon as they are collected, and all their tests get the mark `torch`.
TORCH_FILES = ["test_torch*.py", "test_triton*.py", "test_real_gpu*.py"]


def is_torch_file(path):
    return any(fnmatch.fnmatch(path.name, pattern) for pattern in TORCH_FILES)


def pytest_ignore_collect(collection_path, config):
    if config.getoption("markexpr") == "not torch" and is_torch_file(collection_path):
        return True
    return None


def pytest_itemcollected(item):
    if is_torch_file(item.path):
        item.add_marker(pytest.mark.torch)


def pytest_report_header():
    return f"ANYCCL_TEST_SEED={os.environ.get('ANYCCL_TEST_SEED', '0')}"
