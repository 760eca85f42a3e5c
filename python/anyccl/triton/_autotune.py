"""Autotuning that keeps the ranks in step.

With Triton's own autotuner, ranks would launch a kernel different numbers of times and choose different configurations.
"""

import math
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import KernelInterface, driver
from triton.runtime.errors import OutOfResources, PTXASError

from anyccl._communicator import Communicator
from anyccl._errors import InvalidArgumentError, MismatchError
from anyccl._heap import Heap
from anyccl.triton._kernel import Kernel

_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError, InvalidArgumentError)
# Before a measurement, the GPU sleeps this many cycles for each launch. The host queues all launches meanwhile, so that
# the speed of Python does not enter the timing.
_HEAD_START_CYCLES = 400_000


def _maximum(comm: Communicator, values: Sequence[float]) -> list[float]:
    import torch

    tensor = torch.tensor(values, dtype=torch.float64, device=comm.device.replace("hip", "cuda"))
    comm.all_reduce(tensor, "max")
    comm.wait()
    return tensor.tolist()


class Autotuner(KernelInterface):
    """A kernel that `autotune` has decorated."""

    def __init__(
        self, fn: Any, configs: Sequence[triton.Config], key: Sequence[str], restore_value: Sequence[str], launches: int
    ) -> None:
        kernel = fn
        while not isinstance(kernel, Kernel):
            if not isinstance(kernel, KernelInterface):
                raise TypeError("@anyccl.triton.autotune goes above @anyccl.triton.jit")
            kernel = kernel.fn
        self.fn = fn
        self.arg_names: list[str] = kernel.arg_names
        self.configs = list(configs)
        self._name = kernel.__name__
        self._key = list(key)
        self._restore_value = list(restore_value)
        self._launches = launches
        # Choices are kept for each heap. Ranks that are threads share this object, and each of them must take part in
        # the tuning instead of finding another's result.
        self._chosen: weakref.WeakKeyDictionary[Heap, dict[Any, triton.Config]] = weakref.WeakKeyDictionary()
        if not configs or launches < 1:
            raise InvalidArgumentError("autotune: expected at least one configuration and one launch")
        if unknown := [name for name in (*key, *restore_value) if name not in self.arg_names]:
            raise InvalidArgumentError(f"autotune: {self._name} has no parameter `{unknown[0]}`")

    def chosen(self, heap: Heap) -> dict[Any, triton.Config]:
        """Returns the configuration chosen for each key so far.

        A key consists of the values of the arguments that `key` names, and the types of the tensors.
        """
        return dict(self._chosen.get(heap, {}))

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        named = {**dict(zip(self.arg_names, args, strict=False)), **kwargs}
        values: list[Any] = [named.get(name) for name in self.arg_names]
        heap = next((value for value in values if isinstance(value, Heap)), None)
        if heap is None:
            raise InvalidArgumentError(f"{self._name}: autotuning needs a heap among the arguments, to reach the ranks")

        def launch(config: triton.Config, only_load: bool = False) -> Any:
            if config.pre_hook is not None and not only_load:
                config.pre_hook({**named, **config.all_kwargs()})
            return self.fn.run(*args, grid=grid, warmup=only_load, **kwargs, **config.all_kwargs())

        chosen = self._chosen.setdefault(heap, {})
        key = (*map(named.get, self._key), *(str(value.dtype) for value in values if hasattr(value, "dtype")))
        if key not in chosen:
            chosen[key] = self._choose(heap.comm, launch, [named[name] for name in self._restore_value])
        return launch(chosen[key], warmup)

    def _choose(self, comm: Communicator, launch: Callable[..., Any], restored: Sequence[Any]) -> triton.Config:
        gpu = driver.active.get_device_interface()
        if gpu.is_current_stream_capturing():
            raise InvalidArgumentError(
                f"{self._name}: cannot autotune while a graph is captured; launch it once before"
            )
        # Loading a kernel waits for the GPU, and would deadlock with the collective of a rank on another thread. So all
        # kernels, including the one behind `_sleep`, are loaded before the first collective.
        gpu._sleep(0)
        configs = self._fit_on_all_ranks(comm, launch)
        copies = [tensor.clone() for tensor in restored]
        times = _maximum(comm, [self._time(comm, config, launch) for config in configs])
        for tensor, copy in zip(restored, copies, strict=True):
            tensor.copy_(copy)
        comm.barrier()  # Otherwise a peer's next launch could write to a tensor that is not yet restored.
        best = configs[times.index(min(times))]
        if triton.knobs.autotuning.print and comm.rank == 0:
            print(f"anyccl autotuned {self._name}: {min(times) * 1000:.1f} us with {best}")
        return best

    def _fit_on_all_ranks(self, comm: Communicator, launch: Callable[..., Any]) -> list[triton.Config]:
        errors: list[Exception | None] = []
        for config in self.configs:
            try:
                launch(config, only_load=True)
                errors.append(None)
            except _UNFIT as error:
                errors.append(error)
        digest = zlib.crc32(repr([self._launches, *map(str, self.configs)]).encode())
        if math.fsum(_maximum(comm, [digest, -digest])) != 0:
            raise MismatchError(f"{self._name}: the ranks have different configurations to autotune")
        unfit = _maximum(comm, [error is not None for error in errors])
        if all(unfit):
            cause = next((error for error in errors if error is not None), None)
            raise InvalidArgumentError(f"{self._name}: no configuration works on all ranks") from cause
        return [config for config, fails in zip(self.configs, unfit, strict=True) if not fails]

    def _time(self, comm: Communicator, config: triton.Config, launch: Callable[..., Any]) -> float:
        """Returns the mean time of one launch, in milliseconds."""
        gpu = driver.active.get_device_interface()
        start, end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
        gpu._sleep(_HEAD_START_CYCLES * self._launches)
        comm.barrier()
        launch(config)
        start.record()
        for _ in range(self._launches):
            launch(config)
        end.record()
        comm.wait()
        return float(start.elapsed_time(end)) / self._launches


def autotune(
    configs: Sequence[triton.Config], key: Sequence[str] = (), *, restore_value: Sequence[str] = (), launches: int = 20
) -> Callable[[Any], Autotuner]:
    """`triton.autotune` for kernels whose ranks wait for each other. All ranks pick the same configuration.

    The first launch or `warmup` with new values of the arguments in `key` is collective, on the communicator of the
    kernel's first heap. It times `launches` launches of each configuration that fits on every rank, and takes the one
    whose slowest rank is fastest. The tensors in `restore_value` then get their contents back.
    """
    return lambda fn: Autotuner(fn, configs, key, restore_value, launches)
