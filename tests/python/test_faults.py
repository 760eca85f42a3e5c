import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest

import anyccl
from support import EXAMPLES, eventually, on_each, run, run_job, run_python


def test_a_mismatch_names_both_ranks_and_ends_the_communicator(ranks):
    with pytest.raises(anyccl.MismatchError, match="count=2") as caught:
        on_each(ranks, lambda comm: comm.all_reduce(np.ones(2 if comm.rank == 1 else 3)))
    assert 1 in caught.value.ranks
    with pytest.raises(anyccl.MismatchError):
        ranks[2].check()


def test_a_timeout_is_also_pythons_and_survives_pickling(ranks):
    ranks[0].set_timeout(0.05)
    with pytest.raises(TimeoutError, match=r"after 0\.05 s") as caught:
        ranks[0].barrier()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.ranks) == (anyccl.TimeoutError, str(caught.value), (1, 2))


def test_survivors_go_on():
    def lose_one(comm):
        comm.barrier()
        if comm.rank == 1:
            return comm.close()
        with pytest.raises(anyccl.PeerLostError) as caught:
            comm.barrier()
        return caught.value.ranks, comm.shrink().all_gather(np.array(comm.rank)).tolist()

    assert anyccl.spawn(lose_one, 3) == [((1,), [0, 2]), None, ((1,), [0, 2])]


def test_waiting_lets_other_threads_run(ranks):
    data = np.ones((3, 4))
    threads = [threading.Thread(target=comm.all_reduce, args=[data[comm.rank]]) for comm in ranks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (data == 3).all()


def test_closing_releases_a_thread_that_waits(ranks):
    errors = []

    def wait():
        with pytest.raises(anyccl.AbortedError) as caught:
            ranks[0].barrier()
        errors.append(caught.value.ranks)

    thread = threading.Thread(target=wait)
    thread.start()
    eventually(lambda: "waiting" in run(sys.executable, "-m", "anyccl", "status", check=False).stdout)
    ranks[0].close()
    thread.join()
    assert errors == [(0,)]


def test_ctrl_c_interrupts_every_kind_of_wait():
    def interrupted(wait):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            wait()

    def press_on_rank_0(comm):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        mailbox, grouped, plain = comm.mailbox(), comm.split(0), comm.split(0)
        comm.barrier()
        if comm.rank == 0:
            interrupted(plain.barrier)
            interrupted(lambda: on_each([grouped], lambda own: own.barrier()))
            interrupted(mailbox.recv(np.ones(1)).wait)
            interrupted(lambda: anyccl.init(rank=0, size=2, id=anyccl.unique_id()))
        comm.barrier()
        with pytest.raises(anyccl.AbortedError, match="rank 0 was interrupted"):
            plain.barrier()

    anyccl.spawn(press_on_rank_0, 2)


def test_a_signal_handler_that_returns_leaves_the_call_alone():
    def wait_through_signals(comm):
        handled = []
        signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        time.sleep(0.5 * comm.rank)
        result = comm.all_reduce(np.ones(1))[0]
        signal.setitimer(signal.ITIMER_REAL, 0)
        return result, len(handled) > 0

    assert anyccl.spawn(wait_through_signals, 2) == [(2, True)] * 2


def test_a_forked_child_neither_uses_nor_harms_the_job():
    run_job(
        2,
        """
        import os, sys, numpy, anyccl
        comm = anyccl.init()
        mailbox, data = comm.mailbox(), comm.empty(1 << 16)
        data[:] = 1
        request = mailbox.recv(numpy.ones(1), 1 - comm.rank)
        if os.fork() == 0:
            for call in (comm.barrier, request.wait):
                try:
                    call()
                    os._exit(1)
                except anyccl.InvalidArgumentError as error:
                    assert "parent process" in str(error)
            if comm.rank == 0:
                comm.close()
            sys.exit(0)
        assert os.wait()[1] == 0
        mailbox.send(numpy.ones(1), 1 - comm.rank).wait()
        request.wait()
        assert comm.all_reduce(data)[-1] == 2
        """,
    )


def test_exit_waits_for_no_thread_and_says_nothing():
    output = run_python(
        """
        import threading, time, numpy, anyccl
        waiting, busy = anyccl.init_all(2), anyccl.init()
        def spin():
            while True:
                busy.all_reduce(numpy.ones(4))
        for target in (waiting[0].barrier, spin, lambda: anyccl.init(rank=0, size=2, id=anyccl.unique_id())):
            threading.Thread(target=target, daemon=True).start()
        time.sleep(0.2)
        """
    )
    assert output.stderr == ""


def test_importing_loads_no_framework_and_no_gpu_library():
    run_python(
        """
        import sys, anyccl
        anyccl.init().all_reduce(bytearray(4))
        assert not {"torch", "numpy", "cupy"} & set(sys.modules)
        maps = open("/proc/self/maps").read()
        assert "libnccl" not in maps and "libcuda" not in maps
        """
    )


def test_the_example_runs_under_the_command():
    output = run(sys.executable, "-m", "anyccl", "run", "-n", 4, "--", sys.executable, EXAMPLES / "all_reduce.py")
    assert "4 ranks, average 1.5" in output.stdout
