"""What the compilers make of the device code, where only real links could show the cost of getting it wrong."""

import re
import shutil

import pytest

from support import FAKES, ROOT, run

pytestmark = pytest.mark.vendors

KERNELS = FAKES.parents[1] / "src/device/direct"
AMD = ["-x", "hip", "-nogpuinc", "-nogpulib", "--no-gpu-bundle-output"]
NVIDIA = ["-x", "cuda", "-nocudainc", "-nocudalib", "--cuda-path=/nonexistent", "-Wno-unknown-cuda-version"]

TARGETS = {
    "gfx90a": [*AMD, "--offload-arch=gfx90a"],
    "gfx942": [*AMD, "--offload-arch=gfx942"],
    "sm_80": [*NVIDIA, "--cuda-gpu-arch=sm_80"],
}
REDUCTIONS = {
    "all_reduce": "heap.all_reduce(in, out, count, ANYCCL_BF16)",
    "multicast_load_sum": "out[thread_index()] = heap.multicast_load_sum(in + thread_index(), ANYCCL_F32)",
}


def assembly(folder, flags, statement):
    source = folder / "kernel.cpp"
    source.write_text(f"""
        #include "anyccl/device.hpp"
        using namespace anyccl::device;
        ANYCCL_KERNEL void kernel(const void* context, const Pack* in, Pack* out, size_t count) {{
          const Heap heap(context);
          {statement};
        }}""")
    common = ["-std=c++17", "-O3", "-ffreestanding", "--cuda-device-only", f"-I{ROOT}/include", "-S", "-o", "-"]
    return run("clang++-19", *flags, *common, source).stdout


def most_packs_in_flight(code):
    """Follows the loads of each basic block. AMD's waits say how many of the newest loads may stay unfinished."""
    in_flight, most = [], 0
    for line in code.splitlines():
        if wait := re.search(r"s_waitcnt.*vmcnt\((\d+)\)", line):
            del in_flight[: max(len(in_flight) - int(wait[1]), 0)]
        elif re.search(r"global_load|ld\.global\.v4\.b32", line):
            # A pack comes from a peer's address in a pair of vector registers, and the context from a scalar one.
            in_flight.append(bool(re.search(r"dwordx4.*, off|ld\.global", line)))
        elif re.search(r"\.f32|ld\.|bra|^\S+:", line):
            in_flight.clear()
        most = max(most, sum(in_flight))
    return most


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_reduction_has_the_loads_of_eight_peers_in_flight(tmp_path, target, reduction):
    code = assembly(tmp_path, TARGETS[target], REDUCTIONS[reduction])
    assert most_packs_in_flight(code) == 8
    assert not re.search(r"\.local|scratch_(load|store)|buffer_(load|store)", code), "the batch is not in registers"


@pytest.mark.parametrize("module", ["ranks2", "ranks4", "ranks8", "common", "norm", "slots"])
@pytest.mark.parametrize("target", ["gfx90a", "gfx942"])
def test_amd_kernels_load_on_rocm_6_0_and_do_not_read_the_dispatch_packet(target, module):
    image = KERNELS / f"{module}.{target}"
    # Byte 8 of the ELF header is 2 less than the version of the code object.
    assert image.read_bytes()[8] + 2 == 5
    descriptors = run("llvm-objdump-19", "--disassemble-all", "--section=.rodata", image).stdout
    assert set(re.findall(r"\.amdhsa_user_sgpr_dispatch_ptr (\d)", descriptors)) == {"0"}
    notes = run("llvm-readelf-19", "--notes", image).stdout
    assert notes.count("hidden_block_count_x") == notes.count(".kernarg_segment_size")


@pytest.mark.parametrize("module", ["common", "norm", "slots"])
def test_nvidias_assembler_takes_the_ptx_for_older_gpus(tmp_path, module):
    assembler = ROOT / ".cache/nvidia/nvidia/cu13/bin/ptxas"
    run(assembler, "-O0", "-arch=sm_80", KERNELS / f"{module}.ptx", "-o", tmp_path / "kernels.cubin")
    assert f"_{module}".encode() in (tmp_path / "kernels.cubin").read_bytes()


def test_a_newer_clang_builds_the_kernels_that_the_chosen_one_cannot(tmp_path):
    # These two stand for a clang that is too old for gfx942, and for ROCm's.
    real = shutil.which("clang++-19")
    old, rocm = tmp_path / "old-clang++", tmp_path / "rocm/llvm/bin/clang++"
    rocm.parent.mkdir(parents=True)
    old.write_text(f'#!/bin/sh\ncase "$*" in *gfx942*) exit 1 ;; esac\nexec {real} "$@"\n')
    rocm.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    for script in (old, rocm):
        script.chmod(0o755)

    build = tmp_path / "build"
    options = [f"-DANYCCL_CLANG={old}", f"-DLLVM_ROOT={rocm.parent}", "-DANYCCL_AMD_ARCHITECTURES=gfx942;gfx90a"]
    run("cmake", "-S", ROOT, "-B", build, "-GNinja", "-DANYCCL_COMMAND=OFF", "-DANYCCL_MPI=OFF", *options)
    commands = run("ninja", "-C", build, "-t", "commands", "anyccl_kernel_images", "anyccl_bitcode").stdout

    def compilers_of(output):
        return set(re.findall(rf"(\S*clang\+\+) .* -o \S*{output}\b", commands))

    assert compilers_of(r"norm\.gfx90a") == {str(old)}
    assert compilers_of(r"norm\.gfx942") == {str(rocm)}
    assert compilers_of(r"anyccl_device_gfx90a\.bc") == {str(old)}
    assert compilers_of(r"anyccl_device_gfx942\.bc") == set()
