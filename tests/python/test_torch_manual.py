"""Runs the manual's programs that need PyTorch or Triton. test_manual_snippets.py runs the others."""

import runpy
import sys
import types

import pytest
import torch
import triton

import anyccl
import fake_triton
from manual import BUILD, follow, programs, save, tutorial_steps
from support import run

WITH_TORCH = [block for block in programs("python") if "torch" in block.imports]


def test_the_tutorial(tmp_path):
    assert follow(tutorial_steps(with_pytorch=True), tmp_path) >= 1


@pytest.mark.parametrize("block", [block for block in WITH_TORCH if "triton" not in block.imports], ids=str)
def test_a_pytorch_program(block, tmp_path):
    # Importing PyTorch is slow, so only a program that checks a result gets a second rank.
    ranks = 2 if "assert " in block.text else 1
    run(BUILD / "bin/anyccl", "run", "-n", ranks, "--", sys.executable, save(block, tmp_path), timeout=120)


@pytest.mark.parametrize("block", [block for block in WITH_TORCH if "triton" in block.imports], ids=str)
def test_a_triton_program(block, tmp_path, monkeypatch):
    """The kernel is compiled for a real GPU, and then launched on a fake one that only records the launch."""
    driver = fake_triton.Driver(fake_triton.TARGETS["sm_90"])
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    with anyccl.init_all(1)[0] as host:
        heap = fake_triton.Heap(comm=host, zeros=lambda shape, dtype: torch.zeros(shape, dtype=dtype))
        on_gpu = types.SimpleNamespace(device=heap.device, heap=lambda size: heap, wait=host.wait)
        monkeypatch.setattr(anyccl, "init", lambda device: on_gpu)
        runpy.run_path(str(save(block, tmp_path)))
    assert driver.launches[-1].arguments[0].context == heap.context(driver.stream)
