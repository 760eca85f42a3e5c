import contextlib
import importlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import anyccl

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
FAKES = Path(os.environ.get("ANYCCL_TEST_BUILD", ROOT / "build")).absolute() / "lib" / "fakes"
FULL = os.environ.get("ANYCCL_TEST_SAMPLE") == "100"
SEED = int(os.environ.get("ANYCCL_TEST_SEED", "0"))


def torch():
    """Imports PyTorch on first use, so that a file can also hold tests that run without it."""
    return importlib.import_module("torch")


def with_torch(value):
    """Marks one parameter of a test as needing PyTorch."""
    return pytest.param(value, marks=pytest.mark.torch)


def torch_dtype(name):
    """A parameter that the fixture `dtype` turns into PyTorch's type of that name."""
    return with_torch(f"torch.{name}")


def on_each(ranks, call):
    """Makes one call on every rank, as a group."""
    with anyccl.group():
        return [call(comm) for comm in ranks]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run(*command, check=True, **options):
    try:
        result = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    except subprocess.TimeoutExpired as error:
        # The exception's own message leaves out the output, which usually names the cause.
        pytest.fail(f"{error}\n" + b"".join(filter(None, [error.stdout, error.stderr])).decode(errors="replace"))
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_python(script, **options):
    return run(sys.executable, "-c", textwrap.dedent(script), timeout=120, **options)


def run_job(size, script, **options):
    return run(
        sys.executable,
        "-m",
        "anyccl",
        "run",
        "-n",
        size,
        "--",
        sys.executable,
        "-c",
        textwrap.dedent(script),
        timeout=120,
        **options,
    )


@contextlib.contextmanager
def process_group(**options):
    import torch.distributed as dist

    import anyccl.torch  # noqa: F401

    dist.init_process_group("anyccl", **options)
    yield dist.get_rank(), dist.get_world_size()
    dist.destroy_process_group()
