"""Runs the manual's programs and the tutorial as they stand there.

test_torch_manual.py runs the blocks that need PyTorch or Triton. tests/release/test_manual.py runs the shell commands
of the other pages, and the release tools' example files.
"""

import collections
import sys

import pytest

from manual import BLOCKS, BUILD, PAGES, follow, programs, save, tutorial_steps
from support import ROOT, run

NVCC = ROOT / ".cache/nvidia/nvidia/cu13/bin/nvcc"
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++20"]}
# Blocks in these languages are found and run automatically. `text` is for output and for data.
KNOWN_LANGUAGES = {"sh", "python", "text", *COMPILERS}
# How many other blocks each page has. Each has a test of its own in tests/release/test_manual.py.
EXAMPLE_FILES = {
    ("artifacts", "toml"): 1,
    ("snapshots", "cmake"): 1,
    ("snapshots", "toml"): 1,
    ("stages", "cmake"): 1,
    ("stages", "toml"): 2,
}
# What a page's C or C++ program prints on three ranks, if it prints anything.
OUTPUTS = {"faults": "ranks left: 2\n" * 2}


def run_on_three_ranks(*command):
    return run(BUILD / "bin/anyccl", "run", "-n", 3, "--", *command, timeout=120).stdout


def test_every_block_has_a_test():
    # The counts differ if a block is indented, or has a form that the tests do not recognise.
    assert sum(text.count("```") + text.count("~~~") for text in PAGES.values()) == 2 * len(BLOCKS)
    others = [(block.page, block.language) for block in BLOCKS if block.language not in KNOWN_LANGUAGES]
    assert collections.Counter(others) == EXAMPLE_FILES


def test_the_tutorial(tmp_path):
    assert follow(tutorial_steps(with_pytorch=False), tmp_path) >= 4


@pytest.mark.parametrize("block", programs(*COMPILERS), ids=str)
def test_a_compiled_program(block, tmp_path):
    program, library = tmp_path / "snippet", BUILD / "lib"
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lanyccl"]
    run(*COMPILERS[block.language], save(block, tmp_path), *flags, "-o", program)
    assert run_on_three_ranks(program) == OUTPUTS.get(block.page, "")


@pytest.mark.parametrize("block", [block for block in programs("cpp") if "<<<" in block.text], ids=str)
def test_a_program_with_a_kernel_compiles_for_a_gpu(block, tmp_path):
    output = tmp_path / "snippet.o"
    run(NVCC, "-x", "cu", "-std=c++20", f"-I{ROOT}/include", "-c", save(block, tmp_path), "-o", output)
    assert b".nv_fatbin" in output.read_bytes()


@pytest.mark.parametrize("block", [block for block in programs("python") if "torch" not in block.imports], ids=str)
def test_a_python_program(block, tmp_path):
    """These programs check their own results."""
    assert "assert " in block.text
    if "def test_" in block.text:
        assert "1 passed" in run(sys.executable, "-m", "pytest", save(block, tmp_path), cwd=tmp_path).stdout
    else:
        run_on_three_ranks(sys.executable, save(block, tmp_path))
