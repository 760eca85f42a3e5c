import math
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import anyccl
from support import on_each, run

NUMBERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
NUMBERS += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
FOLDS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "avg": np.mean}


def values(rank, shape=(6, 2)):
    return np.arange(math.prod(shape), dtype="float32").reshape(shape) + 100 * rank


def assert_all(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        if wanted is None:
            assert result is None
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_type_and_operator(ranks, dtype):
    inputs = np.random.default_rng(0).integers(0, 5, (3, 50))
    for op, fold in FOLDS.items():
        arrays = inputs.astype(dtype)
        on_each(ranks, lambda comm, op=op, arrays=arrays: comm.all_reduce(arrays[comm.rank], op))
        assert_all(arrays, [fold(inputs, axis=0).astype(dtype)] * 3)


def test_bool_and_complex(ranks):
    flags = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 0]], bool)
    for op, expected in {"sum": flags.any(0), "max": flags.any(0), "prod": flags.all(0), "min": flags.all(0)}.items():
        results = on_each(ranks, lambda comm, op=op: comm.all_reduce(flags[comm.rank].copy(), op))
        assert_all([result.view("uint8") for result in results], [expected.view("uint8")] * 3)
    for dtype in ("complex64", "complex128"):
        results = on_each(ranks, lambda comm, dtype=dtype: comm.all_reduce(np.array([comm.rank + 2j], dtype), "avg"))
        assert_all(results, [np.array([1 + 2j], dtype)] * 3)
    with pytest.raises(anyccl.UnsupportedError, match="max is not defined for complex"):
        ranks[0].all_reduce(np.zeros(1, "complex64"), "max")
    with pytest.raises(anyccl.UnsupportedError, match="avg is not defined for bool"):
        ranks[0].all_reduce(np.zeros(1, bool), "avg")


def test_results_have_the_shapes_that_the_text_gives(ranks):
    each = [values(rank) for rank in range(3)]
    total, joined = sum(each), np.concatenate(each)
    assert_all(on_each(ranks, lambda c: c.all_reduce(each[c.rank], out=values(9))), [total] * 3)
    assert_all(on_each(ranks, lambda c: c.reduce(values(c.rank), 1)), [None, total, None])
    assert_all(on_each(ranks, lambda c: c.broadcast(values(c.rank), 2)), [each[2]] * 3)
    assert_all(on_each(ranks, lambda c: c.all_gather(each[c.rank])), [joined] * 3)
    assert_all(on_each(ranks, lambda c: c.all_gather(np.array(c.rank))), [np.arange(3)] * 3)
    assert_all(on_each(ranks, lambda c: c.gather(each[c.rank], root=2)), [None, None, joined])
    assert_all(on_each(ranks, lambda c: c.reduce_scatter(each[c.rank])), np.split(total, 3))
    assert_all(on_each(ranks, lambda c: c.scatter(each[c.rank], root=1)), np.split(each[1], 3))
    swapped = [np.concatenate([np.split(part, 3)[rank] for part in each]) for rank in range(3)]
    assert_all(on_each(ranks, lambda c: c.all_to_all(each[c.rank])), swapped)
    assert_all(on_each(ranks, lambda c: c.all_gather(np.empty((0, 2)))), [np.empty((0, 2))] * 3)
    assert_all(each, [values(rank) for rank in range(3)])


def test_uneven_counts_are_in_the_arrays_own_elements(ranks):
    results = on_each(ranks, lambda c: c.all_gather_v(np.full(c.rank, c.rank * 1j), [0, 1, 2]))
    assert_all(results, [np.array([1j, 2j, 2j])] * 3)
    results = on_each(ranks, lambda c: c.all_gather_v(np.full(1, c.rank), [1, 1, 1], np.full(5, 9), offsets=[4, 2, 0]))
    assert_all(results, [np.array([2, 9, 1, 9, 0])] * 3)
    reduced = on_each(ranks, lambda c: c.reduce_scatter_v(np.arange(4) + c.rank, [1, 0, 3], op="max"))
    assert [each.tolist() for each in reduced] == [[2], [], [3, 4, 5]]
    results = on_each(ranks, lambda c: c.all_to_all_v(np.full(3, c.rank, "int16"), np.arange(3), [c.rank] * 3))
    assert_all(results, [np.repeat(np.arange(3, dtype="int16"), rank) for rank in range(3)])


def test_a_ring_of_messages_and_splits(ranks):
    def pass_on(comm):
        comm.send(values(comm.rank), (comm.rank + 1) % 3)
        return comm.recv(values(9), (comm.rank - 1) % 3)

    assert_all(on_each(ranks, pass_on), [values(2), values(0), values(1)])
    first, left_out, last = anyccl.split_all(ranks, [0, None, 0], [1, 0, 0])
    assert (first.rank, left_out, last.rank, last.size) == (1, None, 0, 2)


def test_a_group_that_raises_runs_nothing(ranks):
    arrays = np.ones((3, 2))

    def give_up():
        with anyccl.group():
            on_each(ranks, lambda comm: comm.all_reduce(arrays[comm.rank]))
            raise KeyError

    with pytest.raises(KeyError):
        give_up()
    assert arrays.sum() == 6
    on_each(ranks, lambda comm: comm.all_reduce(arrays[comm.rank]))
    assert arrays.sum() == 18


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.all_reduce([1, 2]), TypeError, "`array` is of type list"),
        (lambda c: c.all_reduce(None), TypeError, "expected an array"),
        (lambda c: c.all_gather(3.0), TypeError, "got a float"),
        (lambda c: c.all_reduce(values(0), "mean"), ValueError, "'mean'; expected 'sum', 'prod'"),
        (lambda c: c.all_reduce(values(0), None), ValueError, "`op` is None"),
        (lambda c: c.all_reduce(values(0), out=np.empty(12)), ValueError, "differ in element type"),
        (lambda c: c.all_gather(values(0), values(0)), ValueError, "must hold 1 and 3 equal blocks"),
        (lambda c: c.reduce_scatter(np.ones(4)), ValueError, "first axis of length 4"),
        (lambda c: c.broadcast(values(0), 3), ValueError, "root 3 is not a rank"),
        (lambda c: c.all_gather_v(values(0), [12, -1, 0]), ValueError, "negative"),
        (lambda c: c.reduce_scatter_v(values(0), [12, 0]), ValueError, "an entry for each rank"),
        (lambda c: c.reduce_scatter_v(values(0), [12, 1, 0]), ValueError, "reduce_scatter_v"),
        (lambda c: c.all_gather_v(values(0), [12, 0]), ValueError, "an entry for each rank"),
        (lambda c: c.all_gather(np.array([{}])), ValueError, "holds Python objects"),
        (lambda c: c.all_gather(np.zeros(1, [("x", "i4"), ("y", "O")])), ValueError, "holds Python objects"),
        (lambda c: c.empty(-1), ValueError, "negative"),
        (lambda c: anyccl.init(rank=0), ValueError, "`rank` and a positive `size` together"),
        (lambda c: anyccl.init(timeout="long"), ValueError, "`timeout` cannot be 'long'"),
        (lambda c: anyccl.init("tpu"), ValueError, "tpu"),
        (lambda c: anyccl.init(group=[0, 1]), TypeError, "expected a torch.distributed group"),
    ],
)
def test_bad_arguments_are_named_and_do_no_harm(ranks, call, error, message):
    with pytest.raises(error, match=message):
        call(ranks[0])
    on_each(ranks, lambda comm: comm.barrier())


def test_one_rank_without_a_launcher():
    assert anyccl.launcher_place() is None
    with anyccl.init() as comm:
        assert (comm.rank, comm.size, comm.backend, comm.device) == (0, 1, "shm", "cpu")
        assert "rank 0 of 1" in repr(comm)
    with pytest.raises(anyccl.InvalidArgumentError, match="closed"):
        comm.barrier()
    assert anyccl.available("shm", "all_reduce", "bfloat16", "avg")
    assert isinstance(anyccl.jobs_report()["teams"], list)


def test_mailboxes():
    def exchange(comm):
        with comm.mailbox() as mailbox:
            if comm.rank == 0:
                mailbox.send(np.arange(100_000), 1, tag=1)  # Only the mailbox holds a reference to this array.
                mailbox.send(np.arange(3), 1, tag=2).wait()
                comm.barrier()
                return None
            small, large = np.zeros(6, int), np.zeros(100_000, int)
            assert mailbox.recv(small[::2], tag=2).wait() == 0
            request = mailbox.recv(large, 0, tag=1)
            while not request.done():
                pass
            comm.barrier()
            return small.tolist(), int(large[-1]), request.wait()

    assert anyccl.spawn(exchange, 2)[1] == ([0, 0, 1, 0, 2, 0], 99_999, 0)


def test_dropped_requests_go_through_and_free_their_arrays():
    def exchange(comm):
        with comm.mailbox() as mailbox:
            arrays = [np.full(2000, number) for number in range(200)]
            held = [weakref.ref(array) for array in arrays]
            while arrays and comm.rank == 0:
                mailbox.recv(arrays.pop(), 1)
            comm.barrier()
            while arrays:
                mailbox.send(arrays.pop(), 0).wait()
            for _ in range(50):
                (mailbox.recv if comm.rank == 0 else mailbox.send)(np.ones(1), 1 - comm.rank).wait()
            comm.barrier()
            return sum(array() is not None for array in held)

    assert anyccl.spawn(exchange, 2) == [0, 0]


def test_ranks_may_come_from_mpi4py():
    script = (
        "from mpi4py import MPI; import anyccl, numpy\n"
        "backwards = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)\n"
        "comm = anyccl.init(group=backwards)\n"
        "assert comm.all_gather(numpy.array(MPI.COMM_WORLD.rank)).tolist() == [1, 0]"
    )
    run("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, sys.executable, "-c", script, timeout=120)
