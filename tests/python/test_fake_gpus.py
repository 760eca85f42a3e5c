"""The package's GPU path, on the fake drivers and libraries. Host code that touches their memory crashes."""

import ctypes
import os
import shutil
import threading
import time

import numpy as np
import pytest

import anyccl
from support import FAKES, run_python

LIBRARIES = {"cuda": FAKES / "nccl-22809/libnccl.so.2", "hip": FAKES / "rccl-22803/librccl.so.1"}


def init_on_fake(vendor, **options):
    ctypes.CDLL(str(FAKES / "cuda/libcuda.so.1"))
    return anyccl.init(vendor, library=LIBRARIES[vendor], **options)


@pytest.mark.parametrize("vendor", LIBRARIES)
def test_collectives_streams_and_graphs(vendor):
    def work():
        comm = init_on_fake(vendor)
        stream = comm.create_stream()
        data, gathered = comm.empty(4, "int32"), comm.empty(8, "int32")
        comm.copy(data, np.full(4, comm.rank + 1, "int32"), stream=stream)
        graph = comm.capture(lambda: comm.all_reduce(data, stream=stream), stream)
        graph.launch(stream)
        graph.launch(stream)
        comm.register(gathered)
        comm.all_gather(data, gathered, stream=stream)
        result = comm.copy(np.empty(8, "int32"), gathered, stream=stream)
        comm.wait(stream)
        comm.deregister(gathered)

        with pytest.raises(anyccl.InvalidArgumentError, match=f"is on cpu, but the communicator is on {vendor}:"):
            comm.all_reduce(result)
        with pytest.raises(anyccl.InvalidArgumentError, match=f"is on {vendor}:., but the communicator is on cpu"):
            anyccl.init_all(1)[0].all_reduce(data)
        with pytest.raises(anyccl.UnsupportedError, match="give `out`"):
            comm.all_gather(data)
        with pytest.raises(TypeError, match="`stream` is 'main'"):
            comm.barrier(stream="main")
        return comm.backend, result.tolist()

    assert anyccl.spawn(work, 2) == [("vendor", [6] * 8)] * 2


@pytest.mark.parametrize(("vendor", "default_stream"), [("cuda", 1), ("hip", 0)])
def test_a_producer_hears_on_which_stream_its_array_is_used(vendor, default_stream):
    def work():
        comm = init_on_fake(vendor)
        memory, asked = comm.empty(4), []

        class Producer:
            __dlpack_device__ = memory.__dlpack_device__

            def __dlpack__(self, stream, max_version):
                asked.append(stream)
                return memory.__dlpack__(max_version=max_version)

        class FrameworksStream:
            ptr = comm.create_stream()

        comm.all_reduce(Producer())
        comm.all_reduce(Producer(), stream=FrameworksStream())
        assert asked == [default_stream, FrameworksStream.ptr]

    anyccl.spawn(work, 1)


def with_exchange_api(memory, current_stream, asked):
    """Returns an array of a framework that has DLPack's C exchange API, and works on `current_stream`."""
    capsules = ctypes.PyDLL(None)
    capsules.PyCapsule_GetPointer.restype = ctypes.c_void_p
    capsules.PyCapsule_New.restype = ctypes.py_object
    exported = memory.__dlpack__()
    tensor = capsules.PyCapsule_GetPointer(ctypes.py_object(exported), b"dltensor")

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def describe(_, out):
        ctypes.memmove(out, tensor, 48)
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))
    def current_work_stream(_device_type, _ordinal, out):
        out[0] = current_stream
        return 0

    functions = [ctypes.cast(function, ctypes.c_void_p).value for function in (describe, current_work_stream)]
    table, name = (ctypes.c_uint64 * 7)(1, 0, 0, 0, 0, *functions), b"dlpack_exchange_api"

    class Producer:
        kept_alive = exported, describe, current_work_stream, table, name
        __dlpack_c_exchange_api__ = capsules.PyCapsule_New(table, name, None)
        __dlpack_device__ = memory.__dlpack_device__

        def __dlpack__(self, stream, max_version):
            asked.append(stream)
            return memory.__dlpack__(max_version=max_version)

    return Producer()


def test_a_call_follows_the_stream_that_the_exchange_api_names():
    def work():
        comm = init_on_fake("cuda")
        own, other, asked = comm.create_stream(), comm.create_stream(), []
        memory = comm.copy(comm.empty(4), np.ones(4, "float32"))
        comm.wait()
        array = with_exchange_api(memory, own, asked)
        # Only a call on the stream that is being captured ends up in the graph, and so runs twice.
        graph = comm.capture(lambda: comm.all_reduce(array), own)
        graph.launch(own)
        graph.launch(own)
        comm.wait()
        assert comm.copy(np.empty(4, "float32"), memory, stream=other).tolist() == [4] * 4
        assert asked == []
        comm.all_reduce(array, stream=other)
        comm.wait(other)
        assert asked == [other]

    anyccl.spawn(work, 2)


def test_an_earlier_array_does_not_choose_the_stream_of_later_calls():
    def work():
        comm = init_on_fake("cuda")
        first, second = (comm.copy(comm.empty(4), np.ones(4, "float32")) for _ in range(2))
        comm.wait()
        foreign = with_exchange_api(first, comm.create_stream(), [])
        for array in (foreign, second):
            time.sleep(0.3 * comm.rank)  # A copy on another stream would overtake the call.
            comm.all_reduce(array)
            result = comm.copy(np.empty(4, "float32"), array)
            comm.wait()
            assert result.tolist() == [2] * 4

    anyccl.spawn(work, 2)


def test_freeing_an_array_lets_other_threads_run_while_it_waits_for_the_gpu():
    def work():
        ctypes.CDLL(str(FAKES / "cuda/libcuda.so.1"))
        first, second = anyccl.init_all(["cuda:0", "cuda:1"], library=LIBRARIES["cuda"], timeout=20)
        mine, theirs, dropped = first.empty(8), second.empty(8), first.empty(8)
        late = threading.Timer(0.3, second.all_reduce, [theirs])
        first.all_reduce(mine)
        late.start()
        del dropped
        first.wait()
        late.join()

    anyccl.spawn(work, 1)


@pytest.mark.parametrize("vendor", LIBRARIES)
def test_a_heap_has_views_of_peers_and_a_context_for_each_stream(vendor):
    def work():
        comm = init_on_fake(vendor)
        heap, stream = comm.heap(4096), comm.create_stream()
        assert heap.context(stream) == heap.context(stream) != heap.context()
        mine = heap.zeros((2, 3), "int32")
        comm.copy(mine, np.full(6, comm.rank + 1, "int32"))
        comm.barrier()
        theirs = comm.copy(np.empty(6, "int32"), heap.peer(mine, 1 - comm.rank))
        comm.barrier()
        comm.wait()
        return heap.provider, theirs.tolist()

    assert anyccl.spawn(work, 2) == [("ipc", [2] * 6), ("ipc", [1] * 6)]


def test_tuning_gives_all_ranks_one_report(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_CACHE_DIR", str(tmp_path))
    first, second = anyccl.spawn(lambda: init_on_fake("cuda", backend="hybrid").tune(1024), 2)
    assert first == second
    assert {row["choice"] for row in first["results"]} <= {"direct", "vendor"}
    assert first["results"]


def test_the_nccl_is_the_one_that_pytorch_would_load(tmp_path):
    wheel = tmp_path / "nvidia/nccl/lib"
    wheel.mkdir(parents=True)
    shutil.copy(FAKES / "nccl-21803/libnccl.so.2", wheel)
    script = f"""
        import sys, anyccl
        sys.path.insert(0, {str(tmp_path)!r})
        print(anyccl.init("cuda").description)
        """
    environment = {**os.environ, "LD_LIBRARY_PATH": f"{FAKES / 'cuda'}:{FAKES / 'nccl-22809'}"}
    assert f"NCCL 2.18.3 ({wheel}" in run_python(script, env=environment).stdout


@pytest.mark.torch
def test_pytorch_still_imports_after_we_have_loaded_nccl():
    run_python(
        """
        import anyccl
        ours = anyccl.machine_report()["libraries"]["nccl"]["version"]
        import torch
        assert ours == ".".join(map(str, torch.cuda.nccl.version()))
        assert len({line.split()[-1] for line in open("/proc/self/maps") if "libnccl.so" in line}) == 1
        """
    )
