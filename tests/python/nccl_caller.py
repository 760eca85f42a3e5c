"""Calls NCCL or RCCL through ctypes, as vLLM does. It knows nothing of anyccl, and runs on fakes and on real GPUs."""

import contextlib
import ctypes
import os
import time
from ctypes import byref, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

INT32, FLOAT32 = 2, 7
SUM, MAX, AVG = 0, 2, 4
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
UNSET = -(2**31)

RANK, SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
IS_AMD = os.environ["CALLER_VENDOR"] == "hip"
nccl = ctypes.CDLL(os.environ.get("VLLM_NCCL_SO_PATH") or ("librccl.so.1" if IS_AMD else "libnccl.so.2"))
nccl.ncclGetLastError.restype = c_char_p
driver = ctypes.CDLL("libamdhip64.so.6" if IS_AMD else "libcuda.so.1")


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", c_char * 128)]


class _Versioned(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("magic", c_uint), ("version", c_uint)]

    def __init__(self, **fields):
        unset = {name: UNSET for name, kind in self._fields_ if kind is c_int}
        super().__init__(size=ctypes.sizeof(self), magic=0xCAFEBEEF, version=self.VERSION, **(unset | fields))


class Config(_Versioned):
    VERSION = 22700
    _fields_ = [
        *((name, c_int) for name in ("blocking", "cluster", "min_blocks", "max_blocks")),
        ("net", c_char_p),
        *((name, c_int) for name in ("split_share", "traffic_class")),
        ("name", c_char_p),
        *((name, c_int) for name in ("collnet", "policy", "shrink_share", "nvls_blocks")),
    ]


class CallConfig(_Versioned):
    VERSION = 23200
    _fields_ = [
        ("extensions", c_void_p),
        *((name, c_int) for name in ("min_blocks", "max_blocks", "nvls_blocks", "cluster")),
        ("algorithms", c_char_p),
        *((name, c_int) for name in ("forces", "policy")),
        ("tag", c_uint64),
        ("event", c_void_p),
    ]

    def __init__(self, **fields):
        super().__init__(forces=1, **fields)


class NcclError(Exception):
    def __init__(self, result):
        super().__init__(nccl.ncclGetLastError(None).decode())
        self.result = result


def check(result):
    if result not in (0, IN_PROGRESS):
        raise NcclError(result)
    return result


def gpu(cuda_name, hip_name, *arguments):
    result = getattr(driver, hip_name if IS_AMD else cuda_name)(*arguments)
    assert result == 0, (cuda_name, result)


def gpu_of(rank):
    count = c_int()
    gpu("cuInit", "hipInit", 0)
    gpu("cuDeviceGetCount", "hipGetDeviceCount", byref(count))
    return rank % count.value


def select_gpu(rank):
    if IS_AMD:
        return gpu(None, "hipSetDevice", gpu_of(rank))
    context = c_void_p()
    gpu("cuDevicePrimaryCtxRetain", None, byref(context), gpu_of(rank))
    return gpu("cuCtxSetCurrent", None, context)


def meet(name, ranks=None):
    """A barrier that uses neither NCCL nor anyccl."""
    folder = Path(os.environ["CALLER_FOLDER"])
    (folder / f"{name}-{RANK}").touch()
    while not all((folder / f"{name}-{rank}").exists() for rank in ranks or range(SIZE)):
        time.sleep(0.005)


def new_id():
    unique = UniqueId()
    check(nccl.ncclGetUniqueId(byref(unique)))
    return unique


def shared_id(name="id"):
    path = Path(os.environ["CALLER_FOLDER"]) / name
    if RANK == 0:
        path.write_bytes(bytes(new_id()))
    meet(name, [0])
    return UniqueId.from_buffer_copy(path.read_bytes())


@contextlib.contextmanager
def group():
    check(nccl.ncclGroupStart())
    try:
        yield
    finally:
        result = nccl.ncclGroupEnd()
    check(result)


class Rank:
    """A communicator, with a stream and some memory on its GPU."""

    def __init__(self, place=RANK):
        self.place, self.handle, self.stream, self._memory, self._used = place, c_void_p(), c_void_p(), c_void_p(), 0
        select_gpu(place)
        gpu("cuStreamCreate", "hipStreamCreateWithFlags", byref(self.stream), 1)
        # Allocating later could wait for a peer's kernel, if the ranks are threads that share a GPU.
        gpu("cuMemAlloc_v2", "hipMalloc", byref(self._memory), c_size_t(16 << 20))

    def init(self, unique, size=SIZE, **config):
        select_gpu(self.place)
        if config:
            check(nccl.ncclCommInitRankConfig(byref(self.handle), size, unique, self.place, byref(Config(**config))))
        else:
            check(nccl.ncclCommInitRank(byref(self.handle), size, unique, self.place))
        return self

    def ask(self, function):
        answer = c_int()
        check(getattr(nccl, function)(self.handle, byref(answer)))
        return answer.value

    def state(self):
        return self.ask("ncclCommGetAsyncError")

    def await_ready(self):
        while check(self.state()) == IN_PROGRESS:
            time.sleep(0.001)
        return self

    def await_error(self):
        while (state := self.state()) == 0:
            time.sleep(0.01)
        return NcclError(state)

    def put(self, values):
        array = np.ascontiguousarray(values, getattr(values, "dtype", "float32"))
        address = c_void_p(self._memory.value + self._used)
        self._used += -(-array.nbytes // 256) * 256
        self._copy(address, c_void_p(array.ctypes.data), array.nbytes)
        return address

    def get(self, address, count, dtype="float32"):
        array = np.empty(count, dtype)
        self._copy(c_void_p(array.ctypes.data), address, array.nbytes)
        return array

    def _copy(self, to, source, size):
        select_gpu(self.place)
        gpu("cuMemcpyAsync", "hipMemcpyAsync", to, source, c_size_t(size), *([4] if IS_AMD else []), self.stream)
        self.synchronize()

    def synchronize(self):
        gpu("cuStreamSynchronize", "hipStreamSynchronize", self.stream)

    def call(self, name, *arguments, after=()):
        """Makes a call that takes buffers, a count, some more numbers, the communicator and the stream."""
        typed = list(arguments)
        if (
            count := next((i for i, value in enumerate(typed) if isinstance(value, int)), None)
        ) is not None and not name.endswith("v"):
            typed[count] = c_size_t(typed[count])
        if check(getattr(nccl, "nccl" + name)(*typed, self.handle, self.stream, *after)) == IN_PROGRESS:
            self.await_ready()

    def all_reduce(self, values, op=SUM):
        data = self.put(values)
        self.call("AllReduce", data, data, len(values), FLOAT32, op)
        return self.get(data, len(values))

    def capture(self, work):
        graph, executable = c_void_p(), c_void_p()
        gpu("cuStreamBeginCapture_v2", "hipStreamBeginCapture", self.stream, 1)
        work()
        gpu("cuStreamEndCapture", "hipStreamEndCapture", self.stream, byref(graph))
        gpu("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        gpu("cuGraphDestroy", "hipGraphDestroy", graph)
        return executable

    def replay(self, graph):
        gpu("cuGraphLaunch", "hipGraphLaunch", graph, self.stream)

    def destroy(self, *graphs):
        for graph in graphs:
            gpu("cuGraphExecDestroy", "hipGraphExecDestroy", graph)
        check(nccl.ncclCommDestroy(self.handle))

    def abort(self):
        check(nccl.ncclCommAbort(self.handle))


def connect(**config):
    return Rank().init(shared_id(), **config).await_ready()
