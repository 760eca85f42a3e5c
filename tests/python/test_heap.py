"""Symmetric heaps on the host provider, and the fused norm."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import anyccl
from support import on_each, torch_dtype


@pytest.fixture
def heaps(ranks):
    return anyccl.heap_all(ranks, 1 << 20, signals=16, barriers=4, streams=2)


def test_processes_write_into_each_others_arrays():
    def work(comm):
        heap = comm.heap(4096)
        inbox = heap.zeros(comm.size, "int64")
        for peer in range(comm.size):
            heap.peer(inbox, peer)[comm.rank] = 10 * peer + comm.rank
        comm.barrier()
        return inbox.tolist()

    assert anyccl.spawn(work, 3) == [[0, 1, 2], [10, 11, 12], [20, 21, 22]]


@pytest.mark.torch
def test_the_ranks_of_a_pytorch_group_share_tensors():
    def work():
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        group = dist.new_group([0, 2])
        if dist.get_rank() == 1:
            return None
        heap = anyccl.init("cpu", group).heap(4096)
        mine = heap.zeros(2, torch.bfloat16).fill_(dist.get_rank() + 1)
        heap.comm.barrier()
        return heap.peer(mine, 1 - heap.rank).tolist()

    assert anyccl.spawn(work, 3) == [[3, 3], None, [1, 1]]


def test_facts(heaps):
    heap = heaps[1]
    assert (heap.rank, heap.size, heap.provider, heap.library, heap.lsa_team) == (1, 3, "host", "", range(3))
    assert (heap.signals, heap.barriers, heap.has_multicast, heap.needs_network) == (16, 4, False, False)
    assert heap.bytes >= 1 << 20
    assert heap.zeros(300, "uint8").ctypes.data % 256 == 0
    assert 300 <= heap.used <= 512
    assert f"{heap.used} of {heap.bytes} bytes used" in repr(heap)
    assert len({heap.context() for heap in heaps}) == 3


@pytest.mark.parametrize(
    "dtype",
    ["float32", "datetime64[s]", ml_dtypes.bfloat16, torch_dtype("int16"), torch_dtype("bfloat16")],
    indirect=True,
)
def test_a_peers_view_has_the_layout_of_ones_own(heaps, dtype):
    arrays = [heap.zeros((4, 6), dtype) for heap in heaps]
    values = np.arange(24).reshape(4, 6)
    is_numpy = isinstance(arrays[2], np.ndarray)
    arrays[2][...] = values.astype(dtype) if is_numpy else arrays[2].new_tensor(values)
    views = [lambda a: a, lambda a: a.T[1::2], lambda a: a[2, 3, ...], lambda a: a[:0]]
    for view in [*views, lambda a: a[::-1, ::-2]] if is_numpy else views:
        theirs = heaps[0].peer(view(arrays[0]), 2)
        assert (type(theirs), theirs.dtype) == (type(arrays[0]), arrays[0].dtype)
        assert theirs.tolist() == view(arrays[2]).tolist()


def test_arrays_keep_the_heap_after_its_communicator_has_gone():
    comms = anyccl.init_all(2)
    heaps = anyccl.heap_all(comms, 1 << 20)
    array, other = (heap.zeros(1000, "int32") for heap in heaps)
    view = heaps[1].peer(other, 0)
    for comm in comms:
        comm.close()
    del heaps, comms, comm, other
    gc.collect()
    array[:] = 7
    assert view.sum() == 7000


def test_collectives_take_its_arrays(ranks, heaps):
    arrays = [heap.zeros(5000) for heap in heaps]
    for array in arrays:
        array += 2
    on_each(ranks, lambda comm: comm.all_reduce(arrays[comm.rank]))
    assert all((array == 6).all() for array in arrays)


def test_bad_arguments(ranks, heaps):
    heap = heaps[0]
    with pytest.raises(anyccl.OutOfMemoryError):
        heap.zeros(1 << 30)
    with pytest.raises(anyccl.InvalidArgumentError, match="zeros: the shape -1"):
        heap.zeros(-1)
    with pytest.raises(anyccl.InvalidArgumentError, match="`rank` is 3; expected 0 to 2"):
        heap.peer(heap.zeros(1), 3)
    with pytest.raises(anyccl.InvalidArgumentError, match="heap"):
        heap.peer(np.zeros(1), 1)
    with pytest.raises(TypeError, match="expected an array"):
        heap.peer([1], 1)
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(heap)
    with pytest.raises(anyccl.InvalidArgumentError, match="`bytes` cannot be -1"):
        ranks[0].heap(-1)
    with pytest.raises(anyccl.InvalidArgumentError, match="shmem"):
        anyccl.heap_all(ranks, 1, "shmem")
    with pytest.raises(anyccl.Error, match="ranks that are processes"):
        ranks[0].tune()


@pytest.mark.parametrize("dtype", [torch_dtype("float32"), torch_dtype("bfloat16")], indirect=True)
def test_the_fused_norm_gives_what_pytorch_gives(dtype):
    def work(comm):
        import torch

        torch.manual_seed(0)
        inputs, weight = torch.randn(comm.size, 2, 5, 96).to(dtype), torch.randn(96).to(dtype)
        residual = torch.randn(2, 96, 5).to(dtype).transpose(1, 2)
        total = inputs.float().sum(0).to(dtype) + residual
        out = comm.all_reduce_rms_norm(inputs[comm.rank], residual, weight, 1e-3, out=torch.empty_like(inputs[0]))
        torch.testing.assert_close(residual, total)
        torch.testing.assert_close(out, torch.nn.functional.rms_norm(total, [96], weight, 1e-3))

    anyccl.spawn(work, 2)


def test_the_fused_norm_works_in_place_and_checks_its_arrays():
    (comm,) = anyccl.init_all(1)
    array, residual, weight = np.full((2, 4), 3, "float32"), np.ones((2, 4), "float32"), np.full(4, 2, "float32")
    assert comm.all_reduce_rms_norm(array, residual, weight, 0) is array
    assert (array.tolist(), residual.tolist()) == ([[2] * 4] * 2, [[4] * 4] * 2)
    with pytest.raises(anyccl.InvalidArgumentError, match="does not end in that of `weight`"):
        comm.all_reduce_rms_norm(array, residual, weight[:2])
    with pytest.raises(anyccl.InvalidArgumentError, match="as many elements"):
        comm.all_reduce_rms_norm(array, residual[:1], weight)
    with pytest.raises(anyccl.InvalidArgumentError, match="`array` and `weight` differ in element type"):
        comm.all_reduce_rms_norm(array, residual, weight.astype("float16"))
