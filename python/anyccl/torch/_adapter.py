"""Compiles and loads the adapter, which is the only part of anyccl that depends on PyTorch's C++ ABI.

PyTorch keeps no ABI between releases, so the adapter is compiled on first use, and kept in the cache folder under a
name that says for which PyTorch, which Python and which sources.
"""

import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import time
import warnings
from pathlib import Path
from types import ModuleType

import torch

import anyccl
from anyccl._errors import InvalidArgumentError, UnavailableError

_MODULE = "anyccl_adapter"
_SOURCES = Path(__file__).parent / "adapter"
SWITCH = "ANYCCL_TORCH_ADAPTER"


@functools.cache
def load() -> ModuleType | None:
    """Returns the adapter's module. It returns None if that is turned off, and also warns if it cannot be had."""
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1"):
        raise InvalidArgumentError(f"{SWITCH} is '{setting}'; expected 0 or 1")
    if setting == "0":
        return None
    try:
        specification = importlib.util.spec_from_file_location(_MODULE, build())
        assert specification is not None
        assert specification.loader is not None
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
    except (UnavailableError, OSError, ImportError) as error:
        message = f"anyccl goes without its adapter for PyTorch: {error}. Set {SWITCH}=0 if that is what you want."
        warnings.warn(message, stacklevel=1)
        return None
    return module


def build() -> Path:
    """Returns the path of the compiled adapter. Of several processes that find none, one compiles it."""
    path = _cache_folder() / "torch" / f"{torch.__version__}-{_fingerprint()}.so"
    if path.exists():
        return path
    log, began = path.with_suffix(".log"), time.time()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A failure while this process waited would only be repeated.
        if not path.exists() and not (log.exists() and log.stat().st_mtime >= began):
            _compile(path, log)
    if not path.exists():
        raise UnavailableError(f"it could not be compiled, and {log} says why")
    return path


def _cache_folder() -> Path:
    if folder := os.environ.get("ANYCCL_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "anyccl"


def _fingerprint() -> str:
    # Two builds of one commit of PyTorch may have different ABIs, but then their libraries differ in size.
    library = Path(torch.__file__).parent / "lib" / "libtorch_python.so"
    digest = hashlib.sha256(
        f"{torch.version.git_version} {library.stat().st_size} {sysconfig.get_config_var('SOABI')}".encode()
    )
    for source in sorted(_SOURCES.glob("*.?pp")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compile(path: Path, log: Path) -> None:
    pytorch, unfinished = Path(torch.__file__).parent, path.with_suffix(".unfinished")
    headers = [pytorch / "include", pytorch / "include/torch/csrc/api/include", Path(sysconfig.get_path("include"))]
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-w"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in headers),
        f"-I{Path(anyccl.__file__).parent / 'include'}",
        str(_SOURCES / "adapter.cpp"),
        *(f"-L{pytorch / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"),
        *("-o", str(unfinished)),
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        print(f"anyccl: compiling its adapter for PyTorch {torch.__version__}; this happens once", file=sys.stderr)
        output = run.communicate()[0]
    if run.returncode == 0:
        unfinished.replace(path)
    else:
        log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + output)
