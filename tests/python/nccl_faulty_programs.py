"""nccl_faulty_programs.py NAME [ARGUMENT...]: one rank of a small NCCL or RCCL program that meets a fault."""

import os
import signal
import sys
import threading
import time
from ctypes import byref, c_int

import numpy as np

from nccl_caller import (
    FLOAT32,
    INT32,
    MAX,
    RANK,
    REMOTE_ERROR,
    SUM,
    NcclError,
    Rank,
    check,
    connect,
    group,
    meet,
    nccl,
)
from nccl_programs import SMALL, error_of, expect_sums, premul_sum, tell, values


def mismatch(what, count, asks="asks"):
    """Rank 1 makes another call, after rank 0 has made its own."""
    comm, count, odd = connect(), int(count), RANK == 1
    expect_sums(comm)
    data = comm.put(values(RANK, 2 * count))

    def in_group():
        with group():
            premul_sum(comm, data, count + odd)

    call = {
        "count": lambda: comm.call("AllReduce", data, data, count + odd, FLOAT32, SUM),
        "type": lambda: comm.call("AllReduce", data, data, count, INT32 if odd else FLOAT32, SUM),
        "operator": lambda: (
            premul_sum(comm, data, count) if odd else comm.call("AllReduce", data, data, count, FLOAT32, SUM)
        ),
        "root": lambda: comm.call("Bcast", data, count, FLOAT32, 1 - RANK),
        "message": lambda: comm.call("Send" if odd else "Recv", data, count + odd, FLOAT32, 1 - RANK),
        "group": in_group,
        "empty": lambda: comm.call("AllReduce", data, data, 0 if odd else count, FLOAT32, SUM),
    }[what]
    # On a busy GPU, the work above can keep rank 0 for longer than rank 1 sleeps.
    meet("ready")
    if odd:
        time.sleep(0.3)
        tell(error_of(call))
        time.sleep(0.3)
    elif asks == "asks":
        try:
            call()
            error = comm.await_error()
        except NcclError as at_once:
            error = at_once
        tell(error)
    else:
        call()
        print("used", comm.get(data, 1), flush=True)
    comm.abort()
    comm.synchronize()


def fault_across_hosts(operator):
    """Each rank sums with that operator, or makes no call if it is None."""
    comm = connect()
    data = comm.put(values(RANK, 1000))
    comm.call("AllReduce", data, data, 1000, FLOAT32, SUM)
    comm.synchronize()
    if operator is not None:
        comm.call("AllReduce", data, data, 1000, FLOAT32, operator)
    tell(comm.await_error())
    comm.abort()


def mismatch_across_hosts():
    fault_across_hosts(MAX if RANK == 1 else SUM)


def late_across_hosts():
    fault_across_hosts(None if RANK == 2 else SUM)


def right_sums_across_hosts(seconds=1):
    """It runs for long enough for the hosts to report."""
    comm = connect()
    for _ in range(4 * int(seconds)):
        expect_sums(comm)
        time.sleep(0.25)
    comm.destroy()
    print("right sums")


def suspended_while_waiting():
    """The others wait in a call for rank 1, which comes only once the job has been resumed."""
    comm = connect()
    expect_sums(comm)
    meet("healthy")
    if RANK == 1:
        meet("resumed", ["job"])
    expect_sums(comm)
    comm.destroy()
    print("right sums")


def slow_rank_1():
    comm = connect()
    data = comm.put(values(RANK, 8))
    for _ in range(50):
        time.sleep(0.04 if RANK == 1 else 0)
        comm.call("AllReduce", data, data, 8, FLOAT32, MAX)
        comm.synchronize()


def lose_rank_1(comm, how, count, in_graph=False):
    expect_sums(comm)
    data = comm.put(values(RANK, count))

    def reduce():
        comm.call("AllReduce", data, data, count, FLOAT32, SUM)

    graph = comm.capture(reduce) if in_graph else None
    meet("healthy")
    if RANK == 1 and how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if RANK == 1:
        meet("told")
        os._exit(0)
    comm.replay(graph) if in_graph else reduce()
    return data


def never_asks(count, way):
    comm = connect()
    data = lose_rank_1(comm, "killed", int(count), way == "graph")
    print("used", comm.get(data, 1), flush=True)


def asks(how, count):
    comm = connect()
    lose_rank_1(comm, how, int(count))
    blocked = threading.Thread(target=comm.synchronize)
    blocked.start()
    error = comm.await_error()
    assert error.result == REMOTE_ERROR
    tell(error)
    assert error_of(lambda: comm.call("AllReduce", None, None, 1, FLOAT32, SUM)).result == REMOTE_ERROR
    # The failed work must hold its stream until the program ends it, and the program must be left to do that.
    blocked.join(1.5)
    assert blocked.is_alive()
    comm.abort()
    blocked.join()
    meet("told", [RANK])


def gives_up(count):
    """PyTorch's watchdog does this at its own deadline."""
    comm = connect()
    lose_rank_1(comm, "stuck", int(count))
    watchdog = threading.Timer(0.5, comm.abort)
    watchdog.start()
    comm.synchronize()
    watchdog.join()
    meet("told", [RANK])


def cancels_a_receive():
    comm = connect()
    expect_sums(comm)
    data = comm.put([1])
    graph = comm.capture(lambda: comm.call("AllReduce", data, data, 1, FLOAT32, SUM))
    meet("captured")
    if RANK == 0:
        comm.call("Recv", data, 1, FLOAT32, 1)
        comm.abort()
    meet("cancelled")
    if RANK == 1:
        time.sleep(2)
        comm.destroy(graph)


def aborts_a_replay(count):
    """The second call of rank 0 must not send on what the first has left."""
    comm, count = connect(), int(count)
    data = comm.put(np.full(count, RANK + 1, "int32"))
    graph = comm.capture(lambda: [comm.call("AllReduce", data, data, count, INT32, SUM) for _ in range(2)])
    meet("captured")
    if RANK == 0:
        comm.replay(graph)
        time.sleep(0.3)
        comm.abort()
        comm.synchronize()
    meet("aborted", [0])
    if RANK == 1:
        comm.replay(graph)
        print("used", comm.get(data, 1, "int32"), flush=True)
    time.sleep(2)


def collects_and_waits():
    comm = connect()
    data = lose_rank_1(comm, "stuck", SMALL)
    threading.Thread(target=lambda: print("used", comm.get(data, 1), flush=True), daemon=True).start()
    tell(comm.await_error())
    time.sleep(12)
    meet("told", [RANK])
    os._exit(0)


def recovers(how):
    comm, survivors = connect(), Rank()
    lose_rank_1(comm, "killed", SMALL)
    tell(comm.await_error())
    if how == "revoke":
        check(nccl.ncclCommRevoke(comm.handle, 0))
    check(nccl.ncclCommShrink(comm.handle, (c_int * 1)(1), 1, byref(survivors.handle), None, int(how != "revoke")))
    comm.synchronize()
    comm.abort()
    expect_sums(survivors, [0, 2])
    survivors.destroy()


def destroys():
    connect().destroy()


def waits_for_a_look():
    comm = connect()
    lose_rank_1(comm, "stuck", SMALL)
    meet("queued", [0])
    comm.synchronize()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
