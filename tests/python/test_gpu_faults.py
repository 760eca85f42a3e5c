"""Faults of queued calls reach a program that waits in the GPU's driver. test_real_gpu_faults.py has the real thing."""

import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import anyccl
from support import FAKES, ROOT

DRIVER = str(FAKES / "cuda/libcuda.so.1")


class Rank:
    """A rank on a fake GPU. Its two `synchronize` functions stand for the native code in which a framework waits."""

    def __init__(self, backend="vendor"):
        self.synchronize = ctypes.CDLL(DRIVER).cuStreamSynchronize
        self.synchronize_with_gil = ctypes.PyDLL(DRIVER).cuStreamSynchronize
        library = FAKES / "nccl-22809/libnccl.so.2" if backend == "vendor" else None
        self.comm = anyccl.init("cuda", backend=backend, library=library)
        self.stream = self.comm.create_stream()
        self.handle = ctypes.c_void_p(self.stream)
        self.data = self.comm.copy(self.comm.empty(8), np.ones(8, "float32"), stream=self.stream)
        self.comm.wait(self.stream)

    def all_reduce(self, op="sum"):
        self.comm.all_reduce(self.data, op, stream=self.stream)

    def all_reduce_and_read(self, op="sum"):
        self.all_reduce(op)
        self.synchronize(self.handle)

    def lose_the_last_rank(self):
        anyccl.init().barrier()
        if self.comm.rank == self.comm.size - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def expect_no_second_error(self):
        time.sleep(0.3)
        with pytest.raises(anyccl.Error):
            self.all_reduce()
        time.sleep(0.1)


def run_ranks(size, body, **settings):
    """Runs a script on each rank, and returns how rank 0 ended. A launcher would end the job when a rank dies."""
    script = "import threading\nfrom support import eventually\nfrom test_gpu_faults import *\n" + textwrap.dedent(body)
    path = os.pathsep.join([str(ROOT / "tests/python"), *sys.path])
    job = {**os.environ, "WORLD_SIZE": str(size), "ANYCCL_JOB_ID": anyccl.unique_id(), "PYTHONPATH": path, **settings}
    command = [sys.executable, "-u", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen(command, env={**job, "RANK": str(rank)}, **pipes) for rank in range(size)]
    try:
        output, errors = ranks[0].communicate(timeout=100)
        return ranks[0].returncode, output, errors
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


def expect_success(size, body, **settings):
    assert run_ranks(size, textwrap.dedent(body) + "print('done')", **settings) == (0, "done\n", "")


@pytest.mark.parametrize(
    ("backend", "work", "wait"),
    [
        ("vendor", "rank.all_reduce()", "synchronize"),
        ("vendor", "graph.launch(rank.stream)", "synchronize_with_gil"),
        ("direct", "graph.launch(rank.stream)", "synchronize"),
    ],
)
def test_a_lost_rank_is_raised_where_the_program_waits_and_the_rest_go_on(backend, work, wait):
    expect_success(
        3,
        f"""
        rank = Rank({backend!r})
        graph = rank.comm.capture(rank.all_reduce, rank.stream) if "graph" in {work!r} else None
        rank.lose_the_last_rank()
        results = []
        with pytest.raises(anyccl.PeerLostError, match="lost rank 2") as caught:
            {work}
            results.append(rank.{wait}(rank.handle))
        assert (results, type(caught.value), caught.value.ranks) == ([], anyccl.PeerLostError, (2,))
        rank.expect_no_second_error()
        rest = rank.comm.shrink()
        data = rest.all_reduce(rest.copy(rest.empty(1), np.ones(1, "float32")))
        assert rest.copy(np.empty(1, "float32"), data) == 2
        """,
    )


def test_both_ranks_of_a_mismatch_get_it_once():
    def work():
        rank = Rank()
        anyccl.init().barrier()
        with pytest.raises(anyccl.MismatchError, match=r"op=sum.*op=max"):
            rank.all_reduce_and_read(["sum", "max"][rank.comm.rank])
        rank.expect_no_second_error()

    anyccl.spawn(work, 2)


def test_a_fault_that_the_program_knows_or_that_spoils_nothing_is_not_raised_again():
    def work():
        waited, aborted, idle = Rank(), Rank(), Rank()
        if waited.comm.rank == 0:
            waited.comm.set_timeout(1)
            waited.all_reduce()
            with pytest.raises(anyccl.TimeoutError):
                waited.comm.wait(waited.stream)
            aborted.all_reduce()
            aborted.comm.abort()
            aborted.synchronize(aborted.handle)
        idle.all_reduce_and_read()
        anyccl.init().barrier()
        if idle.comm.rank == 1:
            idle.comm.abort()
        idle.expect_no_second_error()

    anyccl.spawn(work, 2)


def test_only_the_threads_that_use_the_gpu_get_the_fault():
    expect_success(
        2,
        """
        rank, queued, outcomes = Rank(), threading.Event(), {}

        def caller():
            rank.all_reduce()
            queued.set()
            rank.synchronize(rank.handle)

        def reader():
            queued.wait()
            rank.synchronize(rank.handle)

        def bystander():
            eventually(lambda: len(outcomes) == 2)

        def note_outcome(work):
            try:
                outcomes[work.__name__] = work()
            except anyccl.PeerLostError as error:
                outcomes[work.__name__] = error.ranks

        rank.lose_the_last_rank()
        threads = [threading.Thread(target=note_outcome, args=[work]) for work in (bystander, reader, caller)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert outcomes == {"caller": (1,), "reader": (1,), "bystander": None}, outcomes
        """,
    )


def test_work_that_a_frameworks_own_thread_has_queued_fails_in_the_main_thread():
    expect_success(
        2,
        """
        import _thread
        rank, queued = Rank(), threading.Event()
        rank.lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError):
            _thread.start_new_thread(lambda: (rank.all_reduce(), queued.set(), time.sleep(100)), ())
            queued.wait()
            rank.synchronize(rank.handle)
        """,
    )


def test_calls_that_outlive_their_communicator_still_fail():
    expect_success(
        2,
        """
        rank = Rank()
        anyccl.init().barrier()
        if rank.comm.rank == 1:
            time.sleep(100)
        rank.comm.set_timeout(1)
        with pytest.raises(anyccl.TimeoutError):
            rank.comm.all_reduce(rank.data)
            rank.comm.close()
            rank.synchronize(None)
        """,
    )


UNREACHABLE = {
    "holds the GIL": """
        def work():
            rank.all_reduce()
            rank.synchronize_with_gil(rank.handle)
            os.write(1, b"read")
        threading.Thread(target=work).start()
        """,
    "ignored it": """
        class Saver:
            def __del__(self):
                rank.all_reduce()
                rank.synchronize(rank.handle)
        Saver()
        print("read")
        """,
}
LOSE_A_RANK = "rank = Rank()\nrank.lose_the_last_rank()\n"


@pytest.mark.parametrize("reason", UNREACHABLE)
def test_a_fault_that_cannot_be_raised_ends_the_process(reason):
    status, output, errors = run_ranks(2, LOSE_A_RANK + textwrap.dedent(UNREACHABLE[reason]))
    assert (status, output) == (1, "")
    assert "anyccl: lost rank 1" in errors
    assert reason in errors


def test_an_exit_handler_does_not_read_a_spoiled_result():
    late = "import atexit\natexit.register(lambda: (rank.all_reduce(), rank.synchronize(rank.handle), print('read')))"
    status, output, errors = run_ranks(2, LOSE_A_RANK + late)
    assert (status, output) == (1, "")
    assert "lost rank 1" in errors


def test_a_setting_keeps_the_process_alive_or_leaves_the_fault_to_the_next_call(monkeypatch):
    script = LOSE_A_RANK + textwrap.dedent(UNREACHABLE["ignored it"])
    status, output, errors = run_ranks(2, script, ANYCCL_ON_FAULT="raise")
    assert (status, output) == (0, "read\n")
    assert "anyccl: lost rank 1" in errors
    assert run_ranks(2, script, ANYCCL_ON_FAULT="defer") == (0, "read\n", "")
    monkeypatch.setenv("ANYCCL_ON_FAULT", "never")
    with pytest.raises(anyccl.InvalidArgumentError, match="ANYCCL_ON_FAULT is 'never'"):
        anyccl.init()
