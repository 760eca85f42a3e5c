"""Kernels that take heaps: the bitcode that they link, and the checks between compiling and launching them."""

import dataclasses
import functools
import hashlib
import math
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, overload

import triton
import triton.language as tl
from triton.runtime import JITFunction, driver

from anyccl._errors import InvalidArgumentError, UnsupportedError
from anyccl._heap import Heap
from anyccl.triton._bitcode import BITCODE, nvshmem_bitcode
from anyccl.triton._calls import KernelHeap

_OLDEST_WITH_MULTIMEM = 90
_DEFAULT_WARPS = 4


@dataclasses.dataclass
class _Binding:
    """What all launches with one heap share."""

    device: int
    warp_size: int
    constants: tuple[tl.constexpr, ...]
    libraries: dict[str, str]
    prepared: "weakref.WeakKeyDictionary[Any, int]"  # For each compiled kernel, the largest grid known to fit.


_bindings: "weakref.WeakKeyDictionary[Heap, _Binding]" = weakref.WeakKeyDictionary()


@functools.cache
def _revision(bitcode_hash: str) -> int:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return int(hashlib.sha256(b"".join([*sources, bitcode_hash.encode()])).hexdigest()[:15], 16)


def _bind(heap: Heap) -> _Binding:
    if heap.device == "cpu":
        raise InvalidArgumentError("a Triton kernel needs a heap on a GPU, but this one's communicator is on cpu")
    binding = _bindings.get(heap)
    device = int(heap.device.partition(":")[2]) if binding is None else binding.device
    if (current := driver.active.get_current_device()) != device:
        raise InvalidArgumentError(
            f"the heap is on {heap.device}, but Triton would launch on GPU {current}; "
            f"call torch.cuda.set_device({device}) in this thread"
        )
    if binding is not None:
        return binding

    target = driver.active.get_current_target()
    path, bitcode_hash = BITCODE.file_for(target)
    # On AMD, Triton links a library only if its key is part of the name of a called symbol. Libraries are linked in
    # this order, and each supplies only the symbols that are missing at that point.
    libraries, features = {"anyccl": str(path)}, 0
    if heap.needs_network:
        libraries["nvshmem"] = str(nvshmem_bitcode(heap.library, target.arch))
        features |= BITCODE.choices["Feature"]["network"]
    if heap.has_multicast and target.backend == "cuda" and target.arch >= _OLDEST_WITH_MULTIMEM:
        features |= BITCODE.choices["Feature"]["multimem"]
    constants = tuple(map(tl.constexpr, (features, heap.size, _revision(bitcode_hash))))
    binding = _bindings[heap] = _Binding(device, target.warp_size, constants, libraries, weakref.WeakKeyDictionary())
    return binding


class Kernel(JITFunction):
    """A kernel that `jit` has decorated.

    Its `warmup` also checks the grid and loads the kernel, which may wait for the GPU.
    """

    def __init__(self, fn: Callable[..., Any], check_grid: bool, **options: Any) -> None:
        super().__init__(fn, **options)
        self._check_grid = check_grid
        self._loading = threading.Lock()  # Ranks may be threads, and Triton's loading of a kernel is not atomic.

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        heaps = {value: _bind(value) for value in (*args, *kwargs.values()) if isinstance(value, Heap)}
        if not heaps:
            return super().run(*args, grid=grid, warmup=warmup, **kwargs)
        stream = driver.active.get_current_stream(driver.active.get_current_device())

        def for_kernel(value: Any) -> Any:
            return KernelHeap(value.context(stream), *heaps[value].constants) if isinstance(value, Heap) else value

        args = tuple(map(for_kernel, args))
        kwargs = {name: for_kernel(value) for name, value in kwargs.items()}
        libraries = {name: path for binding in heaps.values() for name, path in binding.libraries.items()}
        kwargs["extern_libs"] = {**dict(kwargs.get("extern_libs") or {}), **libraries}
        with self._loading:
            compiled = super().run(*args, grid=grid, warmup=True, **kwargs)
            if compiled is None:  # One of Triton's cache hooks has skipped the compilation.
                return None
            if hasattr(compiled, "result"):  # It is being compiled in the background.
                compiled = compiled.result()
            compiled._init_handles()
        if compiled.metadata.num_warps != (kwargs.get("num_warps") or _DEFAULT_WARPS):
            raise UnsupportedError(f"{self.__name__}: anyccl's primitives need all warps, so none may be specialised")

        values = [*args, *(kwargs.get(parameter.name, parameter.default) for parameter in self.params[len(args) :])]
        extents = grid(dict(zip(self.arg_names, values, strict=True))) if callable(grid) else grid
        for heap, binding in heaps.items():
            self._prepare(compiled, heap, binding, math.prod(extents or ()))
        if not warmup:
            compiled[(*extents, 1, 1)[:3]](*values, stream=stream)
        return compiled

    def _prepare(self, compiled: Any, heap: Heap, binding: _Binding, programs: int) -> None:
        if compiled not in binding.prepared:
            # NVSHMEM refuses to initialise a module that uses none of its device functions.
            if heap.needs_network and "nvshmemi_device_state_d" in compiled.asm["ptx"]:
                heap.prepare_module(compiled.module)
            binding.prepared[compiled] = 0
        if self._check_grid and programs > binding.prepared[compiled]:
            threads = compiled.metadata.num_warps * binding.warp_size
            try:
                heap.check_grid(compiled.function, programs, threads, compiled.metadata.shared)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(
                    f"{self.__name__}: {error}. Launch fewer programs, each with a loop; or, if none waits for "
                    "another program of this kernel on any rank, use @anyccl.triton.jit(check_grid=False)."
                ) from None
            binding.prepared[compiled] = programs


@overload
def jit(fn: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(*, check_grid: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(fn: Callable[..., Any] | None = None, /, *, check_grid: bool = True, **options: Any) -> Any:
    """Like `triton.jit`, with the same options, for a kernel that takes an `anyccl.Heap` among its arguments.

    A launch fails unless all of its programs fit on the GPU at once. Otherwise the programs that wait could fill the
    GPU, and keep those that they wait for from ever starting. Where that cannot happen, `check_grid=False` allows any
    grid.
    """
    if triton.knobs.runtime.interpret:
        raise UnsupportedError("Triton's interpreter cannot run anyccl's bitcode; unset TRITON_INTERPRET")
    if fn is None:
        return lambda function: Kernel(function, check_grid, **options)
    return Kernel(fn, check_grid, **options)
