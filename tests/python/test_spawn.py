import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import anyccl
from support import eventually, run_python


def test_a_distributed_test_takes_three_lines():
    results = anyccl.spawn(lambda comm, scale: comm.all_reduce(np.full(2, scale * comm.rank)), 3, 10)
    assert [result.tolist() for result in results] == [[30, 30]] * 3


def test_a_function_may_make_its_own_communicator():
    assert anyccl.spawn(lambda: anyccl.init().rank, 2) == [0, 1]


def test_ranks_get_a_port_that_the_kernel_gives_to_no_other_socket():
    (port,) = set(anyccl.spawn(lambda: int(os.environ["MASTER_PORT"]), 2))
    assert 1024 < port < 32768


def test_a_script_needs_no_main_guard():
    script = "import anyccl; print(anyccl.spawn(lambda comm: comm.rank * 2, 2))"
    assert run_python(script).stdout == "[0, 2]\n"


def test_the_cause_is_raised_and_not_its_echoes():
    class OwnError(Exception):
        pass

    def fail_late(comm):
        if comm.rank != 1:
            comm.barrier()
        comm.close()
        time.sleep(0.5)
        raise OwnError("the cause")

    with pytest.raises(OwnError, match="the cause") as caught:
        anyccl.spawn(fail_late, 3)
    assert caught.value.rank == 1
    assert 'raise OwnError("the cause")' in str(caught.value.__cause__)


def test_asserts_explain_themselves_and_other_ranks_are_ended():
    def check(comm):
        assert comm.rank + 40 != 41
        time.sleep(1000)

    with pytest.raises(AssertionError, match=r"\(1 \+ 40\) != 41"):
        anyccl.spawn(check, 2)


def crash_and_leave_a_child(comm):
    if os.fork() == 0:
        time.sleep(5)
    os.kill(os.getpid(), signal.SIGKILL)


def raise_unpicklable(comm):
    raise ValueError("odd", threading.Lock())


@pytest.mark.parametrize(
    ("end", "error", "message"),
    [
        (crash_and_leave_a_child, anyccl.PeerLostError, "rank 1 was killed by signal 9"),
        (lambda comm: os._exit(3), anyccl.PeerLostError, "rank 1 exited with status 3"),
        (lambda comm: sys.exit(0), RuntimeError, r"sys\.exit\(0\)"),
        (raise_unpicklable, RuntimeError, "ValueError: .*odd"),
    ],
)
def test_odd_ends_are_reported(end, error, message):
    with pytest.raises(error, match=message) as caught:
        anyccl.spawn(lambda comm: end(comm) if comm.rank == 1 else comm.barrier(), 2)
    assert caught.value.rank == 1


def test_a_stuck_rank_ends_in_a_timeout():
    with pytest.raises(anyccl.TimeoutError) as caught:
        anyccl.spawn(lambda comm: time.sleep(1000) if comm.rank == 1 else comm.barrier(), 2, timeout=0.3)
    assert caught.value.ranks == (1,)


def test_ranks_die_with_their_parent():
    script = """
        import os, time, anyccl
        def orphan(comm):
            print(os.getpid())
            os.kill(os.getppid(), 9)
            time.sleep(1000)
        anyccl.spawn(orphan, 1)
        """
    status = Path("/proc", run_python(script, check=False).stdout.strip(), "cmdline")
    eventually(lambda: not status.exists() or status.read_text() == "")
