"""Finds the bitcode that kernels link, and checks that this Triton can read it."""

import json
import mmap
import os
import re
from pathlib import Path
from typing import Any

import triton

from anyccl import _native
from anyccl._errors import UnavailableError

_MANIFEST_VERSION = 1
_OLDEST_TRITON = (3, 6)
_LLVM_OF_OLDEST_TRITON = 21


class Bitcode:
    """The bitcode files in one folder, with the manifest of their functions that the build has written beside them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = _read_manifest(folder / "bitcode.json")
        self.llvm: int = manifest["llvm"]
        self.files: dict[str, dict[str, str]] = manifest["files"]
        self.functions: dict[str, dict[str, Any]] = manifest["functions"]
        self.choices: dict[str, dict[str, int]] = manifest["choices"]

    def file_for(self, target: Any) -> tuple[Path, str]:
        """Returns the path and hash of the bitcode for a GPUTarget. NVIDIA's bitcode also serves later GPUs."""
        if target.backend == "cuda":
            built = [int(name.removeprefix("sm_")) for name in self.files if name.startswith("sm_")]
            name = f"sm_{max((number for number in built if number <= target.arch), default=target.arch)}"
            setting = f"CMAKE_CUDA_ARCHITECTURES={target.arch}"
        else:
            name = str(target.arch).partition(":")[0]
            setting = f"ANYCCL_AMD_ARCHITECTURES={name}"
        if name not in self.files:
            raise UnavailableError(
                f"anyccl has no bitcode for {name}, but only for {', '.join(self.files)}. Build it again with "
                f"-D{setting} (for pip: -Ccmake.define.{setting}), and a clang that knows this GPU."
            )
        path = self.folder / self.files[name]["name"]
        if not path.is_file():
            raise UnavailableError(f"{path} is missing; install anyccl again")
        return path, self.files[name]["sha256"]


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise ImportError(
            f"anyccl has no bitcode for Triton in {path.parent}. Building it takes clang 14 or later: install "
            "clang-19 or set LLVM_ROOT, and then build or install anyccl again (for pip: with --no-cache-dir)."
        ) from None
    except (OSError, TypeError, ValueError) as error:
        raise ImportError(f"cannot read {path}: {error}; install anyccl again") from None
    if manifest.get("version") != _MANIFEST_VERSION or not {"llvm", "files", "functions", "choices"} <= set(manifest):
        raise ImportError(f"{path} is from another version of anyccl; install anyccl again")
    return manifest


def _newest_readable_llvm() -> int | None:
    """Returns the newest LLVM release whose bitcode Triton can read, or None if that is unknown.

    Triton has no call for this, so its library is searched for LLVM's version string. A snapshot such as "22.0.0git" is
    older than release 22, and so counts as 21.
    """
    with (
        open(triton._C.libtriton.__file__, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        found = re.search(rb"LLVM version (\d+)\.\d+\.\d+(git)?", library)
        return None if found is None else int(found[1]) - bool(found[2])


def _load() -> Bitcode:
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _OLDEST_TRITON:
        raise ImportError(f"anyccl.triton needs Triton 3.6 or later, but this is {triton.__version__}")
    bitcode = Bitcode(Path(os.environ.get("ANYCCL_BITCODE_DIR") or Path(_native.__file__).parent / "lib" / "anyccl"))
    readable = _newest_readable_llvm() if bitcode.llvm > _LLVM_OF_OLDEST_TRITON else None
    if readable is not None and bitcode.llvm > readable:
        raise ImportError(
            f"anyccl's bitcode is from LLVM {bitcode.llvm}, but Triton {triton.__version__} reads only that of LLVM "
            f"{readable} and earlier. Upgrade Triton, or build anyccl again with an older clang: install clang-19 or "
            "set LLVM_ROOT."
        )
    return bitcode


def nvshmem_bitcode(host_library: str, architecture: int) -> Path:
    """Returns the bitcode of NVSHMEM's device functions.

    It must come from beside the host library, so that the two have the same version.
    """
    folders = dict.fromkeys([Path(host_library).resolve().parent, Path(host_library).parent])
    for folder in folders:
        by_architecture = {
            int(found[1]): path
            for path in folder.glob("libnvshmem_device_sm_*.bc")
            if (found := re.search(r"_(\d+)\.bc$", path.name)) and int(found[1]) <= architecture
        }
        path = by_architecture[max(by_architecture)] if by_architecture else folder / "libnvshmem_device.bc"
        if path.is_file():
            return path
    raise UnavailableError(
        f"this heap reaches some ranks only through NVSHMEM, but libnvshmem_device.bc is not beside {host_library}. "
        "Install NVSHMEM's development package, or set ANYCCL_NVSHMEM_LIBRARY to a complete installation."
    )


BITCODE = _load()
