"""The package's own waits leave out suspended time, and signal handlers cannot disturb them."""

import os
import signal
import subprocess
import threading
from datetime import timedelta

import numpy as np
import pytest

import anyccl
from anyccl import _store_bootstrap
from support import process_group, torch


def suspend_soon(seconds):
    """Stops this process for that long, and returns an event that is set a little after it has gone on."""
    resumed = threading.Event()

    def suspend():
        subprocess.run(["sh", "-c", f"kill -STOP {os.getpid()}; sleep {seconds}; kill -CONT {os.getpid()}"], check=True)
        threading.Timer(0.2, resumed.set).start()

    threading.Timer(0.1, suspend).start()
    return resumed


def after_a_moment(handler):
    signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.2)


def test_the_bootstrap_leaves_out_suspended_time():
    def work():
        resumed = suspend_soon(2.2)

        class StoreWithALateRank:
            def set(self, key, value):
                pass

            def check(self, keys):
                return resumed.is_set()

            def multi_get(self, keys):
                return [b"token 02"]

        return _store_bootstrap.all_gather(StoreWithALateRank(), "test", 0, 2, b"\1", 2)

    assert anyccl.spawn(work, 1) == [[b"\1", b"\2"]]


def test_a_signal_handler_cannot_wait_for_the_request_that_it_has_interrupted():
    def work(comm):
        mailbox, data = comm.mailbox(), np.zeros(1)
        if comm.rank == 1:
            comm.barrier()
            return mailbox.send(data + 7, 0).wait()
        request = mailbox.recv(data, 1)

        def handler():
            assert not request.done()
            with pytest.raises(anyccl.InvalidArgumentError, match="already waiting"):
                request.wait()
            comm.barrier()

        after_a_moment(handler)
        request.wait()
        return data[0]

    assert anyccl.spawn(work, 2)[0] == 7


@pytest.mark.torch
def test_a_process_groups_waits_outlast_a_signal_handler_and_a_suspension():
    def work():
        dist = torch().distributed
        with process_group() as (rank, _):
            side = dist.new_group()
            first, second = torch().ones(1), torch().ones(1)

            def handler():
                with pytest.raises(anyccl.InvalidArgumentError, match="signal handler"):
                    dist.barrier()
                dist.barrier(side)

            after_a_moment(handler) if rank == 0 else dist.barrier(side)
            dist.all_reduce(first)

            resumed = suspend_soon(2.2)
            if rank == 1:
                resumed.wait()
            dist.all_reduce(second, async_op=True).wait(timedelta(seconds=2))
            return first.item(), second.item()

    assert anyccl.spawn(work, 2) == [(2, 2)] * 2
