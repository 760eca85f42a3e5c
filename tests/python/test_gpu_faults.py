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
        self.synchronize = self._wait_in_driver = ctypes.CDLL(DRIVER).cuStreamSynchronize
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

    def __float__(self):
        """Waits for the stream, in a line that names no function of a framework."""
        return float(self._wait_in_driver(self.handle))

    def __str__(self):
        return str(float(self))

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


def test_a_fault_reaches_the_peers_of_a_call_that_is_queued_behind_the_failed_one():
    # Rank 3 dies. Rank 0 is at the far end of a chain of communicators: 3 with 2, 2 with 1, and 1 with 0.
    expect_success(
        4,
        """
        rank = Rank()
        me = rank.comm.rank
        pairs = [rank.comm.split(0 if me in (low, low + 1) else None, me) for low in (2, 1, 0)]
        rank.lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError, match="rank 1 may send on the results of another communicator"):
            try:
                for pair in filter(None, pairs):
                    pair.all_reduce(rank.data, stream=rank.stream)
                float(rank)
            finally:
                time.sleep(100 * me)
        """,
    )


def test_a_program_that_has_caught_the_fault_can_use_its_other_communicators_at_once():
    expect_success(
        3,
        """
        rank = Rank()
        failing, healthy = (rank.comm.split(int(rank.comm.rank == odd_one)) for odd_one in (1, 2))
        rank.lose_the_last_rank()
        if rank.comm.rank == 0:
            with pytest.raises(anyccl.PeerLostError):
                failing.all_reduce(rank.data, stream=rank.stream)
                eventually(lambda: False)
        healthy.barrier(stream=rank.stream)
        healthy.wait(rank.stream)
        """,
    )


def test_logging_does_not_swallow_the_fault():
    expect_success(
        2,
        """
        import logging
        rank = Rank()
        rank.lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError):
            rank.all_reduce()
            logging.warning("loss %s", rank)
        """,
    )


def test_pytorchs_replays_fail_until_the_program_has_recovered():
    expect_success(
        2,
        """
        import types
        rank = Rank()
        handle, graph, executable = rank.handle, ctypes.c_void_p(), ctypes.c_void_p()
        driver = ctypes.CDLL(DRIVER)
        driver.cuStreamBeginCapture_v2(handle, 1)
        rank.all_reduce()
        driver.cuStreamEndCapture(handle, ctypes.byref(graph))
        driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_uint64(0))

        class CUDAGraph:
            def replay(self, launches=True):
                return launches and driver.cuGraphLaunch(executable, handle)

        sys.modules["torch.cuda"] = types.SimpleNamespace(CUDAGraph=CUDAGraph)
        rank.lose_the_last_rank()
        for _ in range(3):
            with pytest.raises(anyccl.PeerLostError):
                CUDAGraph().replay()
                float(rank)
        rank.comm.shrink()
        CUDAGraph().replay(launches=False)
        """,
    )


@pytest.mark.parametrize(
    "step",
    [
        "pool.submit(rank.all_reduce).result(); float(rank)",
        "pool.submit(rank.all_reduce).result(); eventually(lambda: False)",
        "rank.all_reduce(); reading.append(pool.submit(rank.synchronize, rank.handle)); reading[0].exception()",
    ],
)
def test_a_pool_may_make_the_call_or_read_its_result_and_still_works_afterwards(step):
    expect_success(
        2,
        f"""
        from concurrent.futures import ThreadPoolExecutor
        rank, pool, reading = Rank(), ThreadPoolExecutor(1), []
        rank.lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError):
            {step}
        assert all(isinstance(read.exception(), anyccl.PeerLostError) for read in reading)
        assert pool.submit(int).result(60) == 0
        """,
    )


WORKER = """
    import queue
    rank, jobs, results = Rank(), queue.Queue(), queue.Queue()

    def serve():
        while True:
            results.put(jobs.get()())

    def on_worker(job):
        jobs.put(job)
        return results.get(timeout=60)

    threading.Thread(target=serve, daemon=True).start()
    rank.lose_the_last_rank()
    on_worker(rank.all_reduce)
    """


def test_a_shrink_spares_a_worker_that_is_waiting_for_its_next_job():
    recover = """
    with pytest.raises(anyccl.PeerLostError):
        float(rank)
    rest = rank.comm.shrink()
    on_worker(rest.barrier)
    """
    expect_success(2, WORKER + recover)


def test_a_fault_that_no_thread_has_raised_fails_the_exit():
    status, _, errors = run_ranks(2, WORKER + "eventually(lambda: anyccl._faults._pending)")
    assert status == 1
    assert "never ran again" in errors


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
            with pytest.raises(anyccl.AbortedError):  # This fault tells the program nothing about the other.
                unrelated.barrier()
            rank.synchronize_with_gil(rank.handle)
            os.write(1, b"read")
        unrelated = anyccl.init_all(1)[0]
        unrelated.abort()
        threading.Thread(target=work).start()
        """,
    "did not catch it": """
        thread = threading.Thread(target=rank.all_reduce_and_read)
        thread.start()
        thread.join()
        print("read")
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


def test_a_setting_ends_the_process_at_any_fault_that_may_spoil_a_result():
    script = LOSE_A_RANK + "with pytest.raises(anyccl.Error):\n    rank.all_reduce_and_read()\nprint('caught')"
    status, output, errors = run_ranks(2, script, ANYCCL_ON_FAULT="exit")
    assert (status, output) == (1, "")
    assert "anyccl: lost rank 1" in errors


def test_a_setting_keeps_the_process_alive_or_leaves_the_fault_to_the_next_call(monkeypatch):
    script = LOSE_A_RANK + textwrap.dedent(UNREACHABLE["ignored it"])
    status, output, errors = run_ranks(2, script, ANYCCL_ON_FAULT="raise")
    assert (status, output) == (0, "read\n")
    assert "anyccl: lost rank 1" in errors
    assert run_ranks(2, script, ANYCCL_ON_FAULT="defer") == (0, "read\n", "")
    monkeypatch.setenv("ANYCCL_ON_FAULT", "never")
    with pytest.raises(anyccl.InvalidArgumentError, match="ANYCCL_ON_FAULT is 'never'"):
        anyccl.init()
