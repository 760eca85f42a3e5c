"""Prunes a copy of the installed PyTorch's libraries, and computes with the original and with the copy.

As a program it prints the digest of each result on a device, and the paths of the libraries that were loaded.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch
from torch.nn import functional

from drop_in_jobs import ANYCCL
from support import run

INSTALLED = Path(torch.__file__).resolve().parents[1]
# PyTorch finds NVIDIA's libraries by their path relative to its own.
PACKAGES = ["torch", "nvidia"]


def prune_packages(gpu, folder):
    """Returns the paths of the files that have become smaller."""
    smaller = set()
    for package in PACKAGES:
        command = [ANYCCL, "fatbin", "prune", INSTALLED / package, "--keep", gpu, "-o", folder / package, "--json"]
        files = json.loads(run(*command).stdout)["files"]
        smaller |= {folder / package / file["path"] for file in files if file["bytes"] < file["bytes_before"]}
    return smaller


def compute_in_new_process(device, packages, **variables):
    """Returns the digests and the loaded libraries of a process that takes PyTorch from the folder `packages`."""
    variables |= {"PYTHONPATH": f"{packages}:{os.environ.get('PYTHONPATH', '')}", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    printed = json.loads(run(sys.executable, __file__, device, env=os.environ | variables).stdout)
    return printed["digests"], {Path(path) for path in printed["libraries"]}


def assert_same_results(device, folder, smaller, libraries, **variables):
    """Also checks that the copy's process has loaded pruned forms of those libraries, and none of the originals."""
    expected, _ = compute_in_new_process(device, INSTALLED, **variables)
    digests, loaded = compute_in_new_process(device, folder, **variables)
    assert digests == expected
    assert [path for path in loaded if any(path.is_relative_to(INSTALLED / name) for name in PACKAGES)] == []
    assert {path.name.split(".")[0] for path in loaded & smaller} >= set(libraries)
    # cuFFT's code is all embedded, so its copy is no smaller.
    assert any(path.name.startswith("libcufft.") and path.is_relative_to(folder) for path in loaded)


def results(device):
    def random(*shape, dtype=torch.float32):
        return torch.randn(*shape).to(device, dtype).requires_grad_()

    narrow = [torch.float16, torch.bfloat16] if device == "cuda" else []
    for dtype in [torch.float32, torch.float64, *narrow]:
        for rows, inner, columns in [(1, 512, 512), (127, 65, 33), (512, 1024, 256)]:
            left, right = random(rows, inner, dtype=dtype), random(inner, columns, dtype=dtype)
            yield f"product {dtype} {rows}", left @ right
            yield f"linear {dtype} {rows}", functional.linear(left, right.T, right[0])
        yield f"batched product {dtype}", random(8, 64, 96, dtype=dtype) @ random(8, 96, 32, dtype=dtype)
        for layout in (torch.contiguous_format, torch.channels_last):
            for size, groups in [(1, 1), (3, 1), (5, 32)]:
                image, weight = random(4, 32, 28, 28, dtype=dtype), random(64, 32 // groups, size, size, dtype=dtype)
                output = functional.conv2d(image.to(memory_format=layout), weight, padding=1, groups=groups)
                gradients = torch.autograd.grad(output, [image, weight], output.detach())
                for index, result in enumerate([output, *gradients]):
                    yield f"convolution {dtype} {layout} {size} {index}", result
    for dtype in (torch.float32, torch.float64):
        # cuFFT has other kernels for powers of two, for products of small primes and for large primes.
        for size in (64, 1000, 1009, 65536):
            signal = random(3, size, dtype=dtype)
            yield f"fft {dtype} {size}", torch.fft.fft(torch.complex(signal, signal.flip(0)))
            yield f"real fft and back {dtype} {size}", torch.fft.irfft(torch.fft.rfft(signal), size)
        yield f"fft2 {dtype}", torch.fft.fft2(random(96, 128, dtype=dtype))


def digest_of(result):
    values = result.detach().cpu().numpy() if result.is_complex() else result.detach().cpu().double().numpy()
    assert values.any()
    assert (abs(values) < float("inf")).all()
    return hashlib.sha256(values.tobytes()).hexdigest()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    found = {name: digest_of(result) for name, result in results(sys.argv[1])}
    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines() if ".so" in line}
    print(json.dumps({"digests": found, "libraries": sorted(mapped)}))
