"""Lets Triton compile for a GPU that is not there, and records what it would load and launch."""

import dataclasses
import threading
import types

import triton
from triton.backends.compiler import GPUTarget

import anyccl

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
MODULE, FUNCTION = 0x1000, 0x2000


@dataclasses.dataclass
class Tensor:
    dtype: str = "float32"

    def data_ptr(self):
        return 1 << 40


@dataclasses.dataclass
class Launch:
    grid: tuple
    stream: int
    arguments: tuple


class Driver:
    """Each thread has launches and a clock of its own. `cost` gives the milliseconds of a launch."""

    def __init__(self, target):
        self.target = target
        self.device = 0
        self.stream = 0
        self.capturing = False
        self.cost = lambda launch: 1.0
        self._threads = threading.local()
        self.utils = types.SimpleNamespace(
            load_binary=lambda *_: (MODULE, FUNCTION, 32, 0, 1024),
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 227 << 10},
        )

    @property
    def launches(self):
        return vars(self._threads).setdefault("launches", [])

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, launch_metadata, enter_hook, exit_hook, *arguments):
            # A compiled kernel keeps its launcher from one test to the next.
            triton.runtime.driver.active.launches.append(Launch((x, y, z), stream, arguments))

        return launch

    def get_device_interface(self):
        driver = self

        class Event:
            def __init__(self, enable_timing):
                self.time = None

            def record(self):
                self.time = sum(map(driver.cost, driver.launches))

            def elapsed_time(self, end):
                return end.time - self.time

        return types.SimpleNamespace(
            Event=Event, _sleep=lambda cycles: None, is_current_stream_capturing=lambda: self.capturing
        )


class Heap(anyccl.Heap):
    def __init__(self, **facts):
        self.rank, self.size, self.device = 0, 4, "cuda:0"
        self.has_multicast = self.needs_network = False
        self.resident_threads = 1 << 16
        self.prepared = []
        self.grid_checks = []
        vars(self).update(facts)

    def __repr__(self):
        return "<fake heap>"

    def context(self, stream=None):
        return (1 << 41) + stream * 4096

    def prepare_module(self, module):
        self.prepared.append(module)

    def check_grid(self, function, blocks, threads, shared_bytes=0):
        self.grid_checks.append((function, blocks, threads))
        if blocks * threads > self.resident_threads:
            raise anyccl.InvalidArgumentError(f"{blocks} blocks do not fit")
