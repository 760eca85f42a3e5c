import array
import ctypes
import gc
import mmap
import weakref

import ml_dtypes
import numpy as np
import pytest

import anyccl
from support import on_each, torch, torch_dtype, with_torch


def as_tensor(data):
    return torch().from_numpy(data)


class OnlyDlpack:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: data,
        memoryview,
        OnlyDlpack,
        OldDlpack,
        with_torch(as_tensor),
        with_torch(lambda data: as_tensor(data).requires_grad_()),
        with_torch(lambda data: torch().nn.Parameter(as_tensor(data))),
        lambda data: (ctypes.c_float * 4).from_buffer(data),
    ],
)
def test_the_callers_own_memory_takes_the_result(ranks, wrap):
    memory = np.arange(12, dtype="float32").reshape(3, 4)
    given = [wrap(row) for row in memory]
    results = on_each(ranks, lambda comm: comm.all_reduce(given[comm.rank]))
    assert all(result is own for result, own in zip(results, given, strict=True))
    assert memory.tolist() == [[12, 15, 18, 21]] * 3


@pytest.mark.parametrize("wrap", [memoryview, with_torch(as_tensor)])
def test_contiguous_arrays_are_not_copied(ranks, wrap):
    arrays = [np.zeros(2, "float32"), wrap(np.zeros(2, "float32")), array.array("f", [0, 0])]
    outputs = np.empty((3, 6), "float32")
    with anyccl.group():
        for comm, own in zip(ranks, arrays, strict=True):
            comm.all_gather(own, outputs[comm.rank])
            own[1] = 7  # The call reads it only when the group ends.
    assert outputs.tolist() == [[0, 7] * 3] * 3


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[:, ::2], lambda a: a[1:, 1:], lambda a: a[:, 1]])
@pytest.mark.parametrize("wrap", [lambda data: data, memoryview, OnlyDlpack, with_torch(as_tensor)])
def test_views_that_are_not_contiguous(ranks, view, wrap):
    memory = np.random.default_rng(1).integers(0, 99, (3, 4, 6))
    before = memory.copy()
    gathered = on_each(ranks, lambda comm: comm.all_gather(wrap(view(memory[comm.rank]))))
    np.testing.assert_array_equal(np.asarray(gathered[2]), np.concatenate([view(part) for part in before]))
    on_each(ranks, lambda comm: comm.all_reduce(wrap(view(memory[comm.rank]))))
    total = view(before.sum(0))
    for part in before:
        view(part)[...] = total
    np.testing.assert_array_equal(memory, before)


def test_ranks_may_differ_in_layout(ranks):
    data = np.arange(6, dtype=ml_dtypes.bfloat16).reshape(2, 3)
    layouts = [data.copy(), np.asfortranarray(data), data[::-1].copy()[::-1]]
    for result in on_each(ranks, lambda comm: comm.all_reduce(layouts[comm.rank])):
        np.testing.assert_array_equal(result, 3 * data)


def test_two_calls_of_a_group_cannot_write_to_one_strided_array(ranks):
    out = np.zeros(12)[::2]
    with pytest.raises(anyccl.InvalidArgumentError, match="two calls write"):
        on_each([0, 3], lambda at: ranks[0].all_gather_v(np.ones(1), [1] * 3, out, offsets=range(at, at + 3)))


@pytest.mark.torch
def test_pytorchs_lazy_signs(ranks):
    number = torch().tensor([1 + 2j])
    assert on_each(ranks, lambda comm: comm.all_gather(number.conj()))[0].tolist() == [1 - 2j] * 3
    assert on_each(ranks, lambda comm: comm.all_gather(number.conj().imag))[0].tolist() == [-2] * 3


@pytest.mark.parametrize(
    "dtype",
    [torch_dtype(name) for name in ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "uint32")],
    indirect=True,
)
def test_pytorchs_types(ranks, dtype):
    results = on_each(ranks, lambda comm: comm.all_reduce(torch().full([5], comm.rank + 1).to(dtype)))
    assert results[0].float().tolist() == [6] * 5


@pytest.mark.parametrize("dtype", ["int16", ">f4", "datetime64[s]", "U3", [("O", "i1"), ("y", "f8")], ml_dtypes.int4])
def test_other_types_are_moved_but_not_reduced(ranks, dtype):
    data = np.arange(3).astype(dtype)
    np.testing.assert_array_equal(on_each(ranks, lambda comm: comm.all_gather(data[comm.rank :][:1]))[1], data)
    with pytest.raises(anyccl.UnsupportedError, match="moved but not reduced"):
        ranks[0].all_reduce(data)


def read_only():
    data = np.ones(4, "uint8")
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    "make",
    [
        read_only,
        lambda: b"\1" * 4,
        lambda: OnlyDlpack(read_only()),
        with_torch(lambda: torch().ones(1).byte().expand(4)),
    ],
)
def test_read_only_arrays_serve_as_inputs_alone(ranks, make):
    with pytest.raises(anyccl.InvalidArgumentError, match="all_reduce: `array` is read-only"):
        ranks[0].all_reduce(make())
    with pytest.raises(anyccl.InvalidArgumentError, match="`out` is read-only"):
        ranks[0].all_reduce(bytearray(4), out=make())
    assert on_each(ranks, lambda comm: comm.all_reduce(make(), out=bytearray(4)))[0] == b"\3" * 4


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_a_root_may_broadcast_from_protected_memory(ranks, size):
    protected = mmap.mmap(-1, size, prot=mmap.PROT_READ)
    results = on_each(ranks, lambda comm: comm.broadcast(protected if comm.rank == 0 else bytearray(b"x" * size)))
    assert results[1] == bytes(size)


def test_a_group_keeps_its_arrays_and_then_lets_them_go(ranks):
    with anyccl.group():
        references = [weakref.ref(comm.all_reduce(np.ones(1 << 16))) for comm in ranks]
        gc.collect()
        assert all(reference() is not None for reference in references)
    assert all(reference() is None for reference in references)


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, torch_dtype("bfloat16")], indirect=True)
def test_shared_memory_outlives_its_communicator(ranks, dtype):
    arrays = [comm.empty((100, 50), dtype) for comm in ranks]
    for own in arrays:
        own[...] = 1
    on_each(ranks, lambda comm: comm.all_reduce(arrays[comm.rank]))
    assert ranks[0].empty(0, dtype).shape == (0,)
    for comm in ranks:
        comm.close()
    assert arrays[0].dtype == dtype
    assert arrays[0].shape == (100, 50)
    assert (arrays[0] == 3).all()
