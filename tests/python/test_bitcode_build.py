"""How CMake chooses, builds and installs the bitcode."""

import json
import os
import shutil

import pytest

from support import FAKES, ROOT, run

BUILD = FAKES.parents[1]


@pytest.mark.parametrize(
    ("text", "numbers", "unknown"),
    [
        ("", "", ""),
        ("OFF", "", ""),
        ("90;80", "80;90", ""),
        ("80-real;90a-virtual;100f;120", "80;90;100;120", ""),
        ("7.5;8.0 8.6+PTX  9.0a 12.0+PTX", "75;80;86;90;120", ""),
        ('"8.0, 9.0"', "80;90", ""),
        ("sm_90a compute_80 SM89 9.0", "80;89;90", ""),
        ("Ampere;Hopper+PTX Kepler+Tesla", "35;80;90", ""),
        ("all-major", "70", ""),
        ("native", "70", ""),
        ("9 gfx942 8.0", "80", "9;gfx942"),
    ],
)
def test_architectures_as_people_write_them(tmp_path, text, numbers, unknown):
    script = tmp_path / "parse.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        include({ROOT}/cmake/NvidiaArchitectures.cmake)
        anyccl_parse_nvidia_architectures([[{text}]] numbers unknown)
        message("${{numbers}}|${{unknown}}")
        """)
    assert run("cmake", "-P", script).stderr.strip() == f"{numbers}|{unknown}"


def configure(source, build, *options, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("CUDAARCHS", "TORCH_CUDA_ARCH_LIST")}
    minimal = ["-DANYCCL_COMMAND=OFF", "-DANYCCL_MPI=OFF", "-DANYCCL_AMD_ARCHITECTURES="]
    result = run("cmake", "-S", source, "-B", build, "-GNinja", *minimal, *options, env={**inherited, **environment})
    return " ".join((result.stdout + result.stderr).split())


def test_the_build_follows_the_architectures_and_the_headers(tmp_path):
    source, build = tmp_path / "the source", tmp_path / "the build"
    for folder in ("cmake", "include", "src"):
        shutil.copytree(ROOT / folder, source / folder)
    shutil.copy(ROOT / "CMakeLists.txt", source)
    messages = configure(source, build, TORCH_CUDA_ARCH_LIST="6.0 9.0+PTX 99.0 Babbage")
    assert "Skipping bitcode for sm_60" in messages
    assert "sm_90 will serve sm_990" in messages
    assert "Ignoring 'Babbage'" in messages

    make = ["cmake", "--build", build, "--target", "anyccl_bitcode"]
    run(*make)
    assert list(json.loads((build / "lib/anyccl/bitcode.json").read_text())["files"]) == ["sm_90"]
    assert "Building" not in run(*make).stdout
    with open(source / "include/anyccl/device/nvidia.hpp", "a") as header:
        header.write("#error the header has changed\n")
    assert "the header has changed" in run(*make, check=False).stdout


def test_without_clang_it_says_what_it_skips(tmp_path):
    assert "skipping the bitcode for Triton" in configure(ROOT, tmp_path, f"-DLLVM_ROOT={tmp_path}")
    assert "bitcode" not in run("ninja", "-C", tmp_path, "-t", "inputs", "all").stdout


def test_the_bitcode_is_a_component_of_its_own(tmp_path):
    run("cmake", "--install", BUILD, "--component", "bitcode", "--prefix", tmp_path)
    installed = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert {"bitcode.json", *(f"anyccl_device_{target}.bc" for target in ("gfx90a", "gfx942"))} < installed
    assert all(name == "bitcode.json" or name.endswith(".bc") for name in installed)
