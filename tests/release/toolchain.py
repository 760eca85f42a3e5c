"""Builds real HIP and CUDA binaries, with no GPU SDK but nvcc's wheels, and loads them on a stub runtime."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("ANYCCL_TEST_BUILD", ROOT / "build")).absolute()
NVIDIA = ROOT / ".cache/nvidia/nvidia"
FULL = os.environ.get("ANYCCL_TEST_SAMPLE") == "100"
SEED = int(os.environ.get("ANYCCL_TEST_SEED", "0"))

HIP_DECLARATIONS = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; dim3(unsigned a = 1, unsigned b = 1, unsigned c = 1) : x(a), y(b), z(c) {} };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);
"""
MAIN = "int main() { return 0; }"


def kernel_source(name, ballast=0):
    """Returns a source whose device code holds every magic number that a careless parser would look for."""
    return f"""
        __device__ char {name}_data[{ballast + 100}] =
            "CCOB\\2\\0\\1\\0__CLANG_OFFLOAD_BUNDLE__KPAK\\x50\\xed\\x55\\xba";
        __global__ void {name}(char* out) {{ *out = {name}_data[*out]; }}
        void run_{name}(char* out) {{ {name}<<<1, 1>>>(out); }}
        """


def run(*command, status=0, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def anyccl(*arguments, status=0, **options):
    return run(BUILD / "bin/anyccl", *arguments, status=status, timeout=120, **options)


def anyccl_json(*arguments, **options):
    return json.loads(anyccl(*arguments, "--json", **options).stdout)


def fatbin(*arguments, status=0):
    return anyccl("fatbin", *arguments, status=status)


def fatbin_json(*arguments, status=0):
    return anyccl_json("fatbin", *arguments, status=status)


def listing(path):
    """The number of objects of each architecture and kind."""
    code = fatbin_json("list", path)["files"][0]["code"]
    return {f"{c['architecture']} {c['kind']}{' input' * c['link_input']}": c["objects"] for c in code}


def leftovers(report):
    """The reason and the detail of all that `prune` has left in each file."""
    files = [file for file in report["files"] if file["left"]]
    return {file["path"]: [(left["reason"], left["detail"]) for left in file["left"]] for file in files}


class Toolchain:
    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()
        self.runtime = folder / "libstub.so"
        run("gcc", "-shared", "-fPIC", Path(__file__).with_name("stub_runtime.c"), "-o", self.runtime)

    def new_path(self, suffix=""):
        return self.folder / f"{next(self._numbers)}{suffix}"

    def _source(self, text, name):
        """Each build gets its own folder, because the builds that users compare come from different machines."""
        path = self.new_path() / name
        path.parent.mkdir()
        path.write_text(text)
        return path

    def hip(self, text, architectures, *flags):
        source = self._source(HIP_DECLARATIONS + text, "unit.hip")
        targets = [f"--offload-arch={name}" for name in architectures]
        run("clang++-19", "-c", "-nogpuinc", "-nogpulib", "-fPIC", *targets, *flags, source.name, cwd=source.parent)
        return source.with_suffix(".o")

    def cuda(self, text, architectures, *flags):
        source = self._source(text, "unit.cu")
        run(*self._nvcc(architectures), "-c", *flags, source.name, cwd=source.parent)
        return source.with_suffix(".o")

    def _nvcc(self, architectures):
        targets = [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in architectures]
        return [NVIDIA / "cu13/bin/nvcc", "-Xcompiler=-fPIC", *targets]

    def cuda_device_link(self, objects, architectures):
        output = self.new_path(".o")
        run(*self._nvcc(architectures), "-dlink", "--cudadevrt=none", *objects, "-o", output)
        return output

    def link(self, objects, *flags, linker="bfd", hip_rdc=()):
        output = self.new_path(".so" if "-shared" in flags else "")
        if hip_rdc:
            flags += ("-fgpu-rdc", "--hip-link", "-no-hip-rt", *(f"--offload-arch={name}" for name in hip_rdc))
        path = "/usr/bin/ld.lld-19" if linker == "lld" else f"/usr/bin/ld.{linker}"
        run("clang++-19", f"--ld-path={path}", *flags, *objects, self.runtime, "-o", output)
        return output


def load(path):
    """Runs a program or loads a library, and returns (is it kpack's, index, unit) for each wrapper that registers."""
    command = [sys.executable, "-Ic", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"] if ".so" in path.name else []
    lines = [line.split() for line in run(*command, path).stdout.splitlines()]
    return [(magic == "HIPK", int(index), bytes.fromhex(unit)) for magic, index, unit in lines]


def after_strip_and_patchelf(path):
    """Returns copies of the file that have been through each tool, and through both."""
    copies = []
    for steps in (["strip"], ["patchelf"], ["strip", "patchelf", "strip"]):
        copy = path.with_name(f"{'-'.join(steps)}-{path.name}")
        run("cp", path, copy)
        for step in steps:
            result = run(step, *(["--set-rpath", "/a/long/run/path" * 9] if step == "patchelf" else []), copy)
            assert result.stderr == ""
        copies.append(copy)
    return copies
