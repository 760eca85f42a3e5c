"""nccl_programs.py NAME [ARGUMENT...]: one rank of a small program that calls NCCL or RCCL, and checks its results."""

import contextlib
import ctypes
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import numpy as np

from nccl_caller import (
    AVG,
    FLOAT32,
    INT32,
    INVALID_ARGUMENT,
    INVALID_USAGE,
    MAX,
    RANK,
    SIZE,
    SUM,
    CallConfig,
    Config,
    NcclError,
    Rank,
    check,
    connect,
    gpu_of,
    group,
    meet,
    nccl,
    new_id,
    shared_id,
)

SMALL, LARGE = 101, 40001  # The tests' table gives only the first to anyccl's kernels.


def values(rank, count):
    return np.random.default_rng([rank, count]).integers(-100, 100, count).astype("float32")


def total(count, ranks=range(SIZE)):
    return sum(values(rank, count) for rank in ranks)


def expect_sums(comm, ranks=range(SIZE)):
    for count in (SMALL, LARGE):
        assert np.array_equal(comm.all_reduce(values(comm.place, count)), total(count, ranks))


def error_of(work):
    try:
        work()
    except NcclError as error:
        return error
    raise AssertionError("no call has failed")


def tell(error):
    print(f"rank {RANK} got {error.result}: {error}", flush=True)


def sums():
    comm = connect()
    expect_sums(comm)
    comm.destroy()


def every_collective():
    comm, root, (before, after) = connect(), SIZE - 1, ((RANK - 1) % SIZE, (RANK + 1) % SIZE)
    for count in (SMALL, LARGE):
        wide = [values(rank, SIZE * count).reshape(SIZE, count) for rank in range(SIZE)]
        firsts, own_blocks = np.concatenate([each[0] for each in wide]), [each[RANK] for each in wide]
        data, out = comm.put(wide[RANK]), comm.put(np.zeros(SIZE * count, "float32"))
        for name, more, expected in [
            ("AllReduce", [SUM], sum(each[0] for each in wide)),
            ("AllReduce", [MAX], np.max([each[0] for each in wide], axis=0)),
            ("Reduce", [SUM, root], sum(each[0] for each in wide) if root == RANK else []),
            ("ReduceScatter", [SUM], sum(own_blocks)),
            ("Broadcast", [root], wide[root][0]),
            ("AllGather", [], firsts),
            ("AlltoAll", [], np.concatenate(own_blocks)),
            ("Gather", [root], firsts if root == RANK else []),
            ("Scatter", [root], own_blocks[root]),
        ]:
            comm.call(name, data, out, count, FLOAT32, *more)
            assert np.array_equal(comm.get(out, len(expected)), expected), name
        with group():
            comm.call("Send", data, count, FLOAT32, after)
            comm.call("Recv", out, count, FLOAT32, before)
        assert np.array_equal(comm.get(out, count), wide[before][0])
        comm.call("Bcast", data, count, FLOAT32, root)
        assert np.array_equal(comm.get(data, count), wide[root][0])
    comm.destroy()


def uneven_all_to_all():
    comm = connect()
    sizes = [
        (c_size_t * SIZE)(*numbers)
        for numbers in ([RANK + 1] * SIZE, [0] * SIZE, range(1, SIZE + 1), np.cumsum(range(SIZE)))
    ]
    data, out = comm.put([RANK] * SIZE), comm.put([0] * SIZE**2)
    comm.call("AllToAllv", data, *sizes[:2], out, *sizes[2:], FLOAT32)
    with group():
        comm.call("AllToAllv", data, *sizes[:2], out, *sizes[2:], FLOAT32)
    expected = np.repeat(range(SIZE), range(1, SIZE + 1))
    assert np.array_equal(comm.get(out, len(expected)), expected)
    comm.destroy()


def groups():
    comm, (before, after) = connect(), ((RANK - 1) % SIZE, (RANK + 1) % SIZE)
    # The first is alone in its group, the next two are mixed with messages, and the library fuses the last.
    for counts, sends in (
        ([SMALL], False),
        ([LARGE, SMALL], True),
        ([SMALL, 0, LARGE, SMALL], True),
        ([SMALL] * 6, False),
    ):
        buffers = [comm.put(values(RANK, count)) for count in counts]
        message, inbox = comm.put([RANK]), [comm.put([-1]) for _ in range(2)]
        with group(), group():
            for peer in (after, RANK) if sends else ():
                comm.call("Send", message, 1, FLOAT32, peer)
            for data, count in zip(buffers, counts, strict=True):
                comm.call("AllReduce", data, data, count, FLOAT32, SUM)
            for peer, place in zip((before, RANK) if sends else (), inbox, strict=False):
                comm.call("Recv", place, 1, FLOAT32, peer)
        assert all(np.array_equal(comm.get(data, n), total(n)) for data, n in zip(buffers, counts, strict=True))
        assert [comm.get(place, 1)[0] for place in inbox] == ([before, RANK] if sends else [-1, -1])

    data = comm.put([1])
    check(nccl.ncclGroupStart())
    comm.call("AllReduce", data, data, 1, FLOAT32, SUM)
    assert error_of(lambda: comm.call("Broadcast", data, data, 1, FLOAT32, SIZE)).result == INVALID_ARGUMENT
    assert nccl.ncclGroupEnd() == INVALID_ARGUMENT
    assert nccl.ncclGroupEnd() == INVALID_USAGE
    check(nccl.ncclGroupStart())
    comm.call("AllReduce", data, data, 1, FLOAT32, SUM)
    check(nccl.ncclGroupSimulateEnd((c_int * 6)(24, 0, 0x74685283, 22700)))
    assert comm.get(data, 1) == [1]
    expect_sums(comm)
    comm.destroy()


def graphs():
    comm, made = connect(), []
    expect_sums(comm)
    # NCCL lets each rank capture on any streams.
    streams = [Rank().stream for _ in range(5)]
    for index in range(5):
        comm.stream = streams[index if RANK == 0 else 0]
        for count in (SMALL, LARGE):
            data = comm.put(values(RANK, count))
            made.append(comm.capture(lambda data=data, n=count: comm.call("AllReduce", data, data, n, FLOAT32, SUM)))
            comm.replay(made[-1])
            comm.replay(made[-1])
            assert np.array_equal(comm.get(data, count), SIZE * total(count))
    comm.destroy(*made)


def premul_sum(comm, data, count):
    op = c_int()
    check(nccl.ncclRedOpCreatePreMulSum(byref(op), byref(c_float(0.5)), FLOAT32, 1, comm.handle))
    try:
        comm.call("AllReduce", data, data, count, FLOAT32, op.value)
    finally:
        check(nccl.ncclRedOpDestroy(op, comm.handle))


def operators():
    comm = connect()
    data = comm.put(values(RANK, SMALL))
    premul_sum(comm, data, SMALL)
    with group():
        premul_sum(comm, data, SMALL)
    assert np.array_equal(comm.get(data, SMALL), total(SMALL) * SIZE / 4)
    comm.destroy()


def newer_functions():
    comm = connect()
    for config in (None, CallConfig(), CallConfig(max_blocks=2)):
        data = comm.put(values(RANK, SMALL))
        with group():
            comm.call("AllReduceConfig", data, data, SMALL, FLOAT32, SUM, after=[config and byref(config)])
        assert np.array_equal(comm.get(data, SMALL), total(SMALL))
    check(nccl.ncclCommSuspend(comm.handle, 1))
    check(nccl.ncclCommResume(comm.handle))
    expect_sums(comm)

    memory, registration, window = c_void_p(), c_void_p(), c_void_p()
    check(nccl.ncclMemAlloc(byref(memory), c_size_t(2 << 20)))
    if RANK == 0:
        check(nccl.ncclCommRegister(comm.handle, memory, c_size_t(2 << 20), byref(registration)))
    comm.call("AllReduce", memory, memory, 2 * SMALL, INT32, SUM)
    comm.synchronize()
    check(nccl.ncclCommWindowRegister(comm.handle, memory, c_size_t(2 << 20), byref(window), 1))
    comm.call("AllReduce", memory, memory, 4 * SMALL, INT32, SUM)
    comm.synchronize()
    check(nccl.ncclCommWindowDeregister(comm.handle, window))
    comm.destroy()


def configured(field, value):
    comm = connect(**{field: int(value)})
    expect_sums(comm)
    comm.destroy()


def scalable():
    comm = Rank()
    check(nccl.ncclCommInitRankScalable(byref(comm.handle), SIZE, RANK, 1, byref(shared_id()), byref(Config())))
    expect_sums(comm)
    comm.destroy()


def one_process(how):
    ranks, unique = [Rank(place) for place in range(2)], new_id()
    if how == "init_all":
        handles = (c_void_p * 2)()
        check(nccl.ncclCommInitAll(handles, 2, (c_int * 2)(gpu_of(0), gpu_of(1))))
        for comm, handle in zip(ranks, handles, strict=True):
            comm.handle = c_void_p(handle)
    elif how == "threads":
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda comm: comm.init(unique, 2), ranks))
    else:
        with group():
            for comm in ranks:
                comm.init(unique, 2, blocking=int(how == "grouped"))
    for count in (SMALL, LARGE):
        buffers = [comm.await_ready().put(values(comm.place, count)) for comm in ranks]
        with group():
            for comm, data in zip(ranks, buffers, strict=True):
                comm.call("AllReduce", data, data, count, FLOAT32, SUM)
        for comm, data in zip(ranks, buffers, strict=True):
            assert np.array_equal(comm.await_ready().get(data, count), total(count, range(2)))
    for comm in ranks:
        comm.destroy()


def splits(blocking):
    parent = connect(blocking=int(blocking))
    for members in ([0, 2], [1, 2], [0, 2]):
        child = Rank()
        check(nccl.ncclCommSplit(parent.handle, 7 if RANK in members else -1, -RANK, byref(child.handle), None))
        parent.await_ready()
        if RANK in members:
            assert child.await_ready().ask("ncclCommUserRank") == members[::-1].index(RANK)
            expect_sums(child, members)
            child.destroy()
    expect_sums(parent)
    parent.destroy()


def watched_split():
    """A watchdog takes any state of a blocking communicator but success for an error."""
    parent, child, states = connect(), Rank(), set()
    with ThreadPoolExecutor() as pool:
        splitting = pool.submit(nccl.ncclCommSplit, parent.handle, 0, RANK, byref(child.handle), None)
        while not splitting.done():
            states.add(parent.state())
    assert states <= {0}
    expect_sums(child)


def asks_late():
    comm = Rank().init(shared_id(), blocking=0)
    if RANK == 0:
        comm.await_ready()
    meet("ready")
    expect_sums(comm.await_ready())


def orders():
    """These rely on the order in which NCCL starts calls and joins streams."""
    comm = connect()
    comm.all_reduce(values(RANK, LARGE))
    small, large, message = comm.put(values(RANK, SMALL)), comm.put(values(RANK, LARGE)), comm.put([RANK])
    for turn in range(SIZE):
        if turn == RANK:
            comm.call("AllReduce", small, small, SMALL, FLOAT32, MAX)
        meet(f"queued-{turn}")

    with group() if RANK == 0 else contextlib.nullcontext():
        comm.call("AllReduce", large, large, LARGE, FLOAT32, SUM)
        comm.call("Send" if RANK else "Recv", message, 1, FLOAT32, 1 - RANK)
    assert comm.get(message, 1) == [1]

    first, second = comm.stream, Rank().stream
    with group():
        comm.call("AllReduce", small, small, SMALL, FLOAT32, MAX)
        comm.stream = second
        comm.call("AllReduce", large, large, LARGE, FLOAT32, SUM)
    comm.stream = first
    assert np.array_equal(comm.get(large, LARGE), SIZE * total(LARGE))
    check(nccl.ncclCommFinalize(comm.handle))
    comm.destroy()


def early_leaver(how):
    """Rank 2 leaves in good order, while rank 0 waits for rank 1."""
    comm = connect()
    expect_sums(comm)
    data, inbox = comm.put([RANK]), comm.put([0])
    if RANK == 2:
        comm.call("Send", data, 1, FLOAT32, 0)
        comm.synchronize()
        return ctypes.CDLL(None).exit(0) if how == "exit" else comm.destroy()

    def last_message():
        comm.call("Send" if RANK else "Recv", data, 1, FLOAT32, 1 - RANK)

    if how == "exit":
        time.sleep(1.5 * RANK)
        with group():
            RANK == 0 and comm.call("Recv", inbox, 1, FLOAT32, 2)
            last_message()
    else:
        RANK == 0 and comm.call("Recv", inbox, 1, FLOAT32, 2)
        graph = comm.capture(last_message)
        time.sleep(1.5 * RANK)
        comm.replay(graph)
    assert comm.get(data, 1) == [1]
    meet("done", [0])
    # The library may keep rank 2 in its destroy until the others have called theirs.
    return comm.destroy(graph) if how == "destroy" else None


def late_rank(seconds):
    unique = shared_id()
    time.sleep(float(seconds) * RANK)
    comm = Rank().init(unique)
    expect_sums(comm)
    comm.destroy()


def abort_when_done():
    """An abort is local, and programs use it to end without waiting for their peers."""
    comm = connect()
    expect_sums(comm)
    if RANK == 0:
        with group():
            comm.abort()
    meet("aborted")
    if RANK != 0:
        time.sleep(0.5)
        assert comm.state() == 0
        comm.abort()


def fixed_bits():
    comm, made = connect(), []

    def noise(rank, count):
        return np.random.default_rng(rank).standard_normal(count, "float32")

    for count in (1, SMALL, LARGE):
        exact = sum(noise(rank, count) for rank in range(SIZE))
        assert np.array_equal(comm.all_reduce(noise(RANK, count)), exact)
        assert np.array_equal(comm.all_reduce(noise(RANK, count), AVG), exact / np.float32(SIZE))
        data, outs = comm.put(noise(RANK, count)), [comm.put(np.zeros(count, "float32")) for _ in range(6)]

        def many(data=data, outs=outs, count=count):
            with group():
                for out in outs:
                    comm.call("Reduce", data, out, count, FLOAT32, SUM, 0)

        made.append(comm.capture(many))
        comm.replay(made[-1])
        assert RANK != 0 or all(np.array_equal(comm.get(out, count), exact) for out in outs)
        comm.synchronize()
    error = error_of(lambda: premul_sum(comm, data, SMALL))
    assert error.result == INVALID_ARGUMENT
    tell(error)
    expect_sums(comm)
    comm.destroy(*made)


def refused_sum():
    comm = connect()
    tell(error_of(lambda: expect_sums(comm)))
    data = comm.put(np.ones(1, "int32"))
    comm.call("AllReduce", data, data, 1, INT32, SUM)
    assert comm.get(data, 1, "int32") == [SIZE]
    comm.destroy()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
