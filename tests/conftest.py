"""Gives each test to exactly one part of `./dev test`, which selects its tests with --part=NAME."""

import fnmatch
import os

# Otherwise the speed of the fakes would choose the back end. The tests of that choice set their own value.
os.environ["ANYCCL_AUTOTUNE"] = "0"

# A test belongs to the first of these parts whose mark it has, or whose pattern its file's name matches. Any other test
# belongs to the part that is named after its folder.
FILES_OF_PARTS = {
    "torch": ["test_torch*.py", "test_triton*.py", "test_real_gpu*.py"],
    "manual": ["test_manual*.py"],
    "vendors": [],
    "vllm": ["test_vllm*.py"],
    "slurm": ["test_slurm.py"],
}


def is_file_of(part, path):
    return any(fnmatch.fnmatch(path.name, pattern) for pattern in FILES_OF_PARTS[part])


def part_of(item):
    named = (part for part in FILES_OF_PARTS if item.get_closest_marker(part) or is_file_of(part, item.path))
    return next(named, item.path.parent.name)


def pytest_addoption(parser):
    parser.addoption("--part", action="append", help="run only the tests of this part of ./dev test; may be repeated")
    parser.addoption("--record", action="store_true", help="add what is new to the records in abi/")


def pytest_ignore_collect(collection_path, config):
    """PyTorch's files import it when they are collected, and the other parts do not have it installed."""
    parts = config.getoption("part")
    # Only their own parts install vLLM and Slurm, so their files run only where that part is asked for.
    if any(is_file_of(part, collection_path) and part not in (parts or []) for part in ("vllm", "slurm")):
        return True
    return True if parts and "torch" not in parts and is_file_of("torch", collection_path) else None


def pytest_collection_modifyitems(config, items):
    if parts := config.getoption("part"):
        config.hook.pytest_deselected(items=[item for item in items if part_of(item) not in parts])
        items[:] = [item for item in items if part_of(item) in parts]


def pytest_report_header():
    return f"ANYCCL_TEST_SEED={os.environ.get('ANYCCL_TEST_SEED', '0')}"
