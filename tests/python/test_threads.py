"""Threads and stored tuning on CPUs, as a Python program meets them."""

import concurrent.futures

import numpy as np
import pytest

import anyccl


def test_init_all_takes_threads_and_names_a_wrong_number():
    comms = anyccl.init_all(2, threads=2)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        sums = pool.map(lambda comm: comm.all_reduce(np.ones(100_003)), comms)
        assert all((each == 2).all() for each in sums)
    for wrong in (-1, 2.5, "4", 1025):
        with pytest.raises(anyccl.InvalidArgumentError, match="`threads`"):
            anyccl.init(threads=wrong)
        with pytest.raises(anyccl.InvalidArgumentError, match="`threads`"):
            anyccl.init_all(2, threads=wrong)


def test_a_stored_table_does_not_make_a_buffered_send_wait(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYCCL_CACHE_DIR", str(tmp_path))

    def tune():
        anyccl.init().tune(1024)

    def both_send_first():
        comm = anyccl.init(timeout=10)
        comm.send(np.full(60_000, comm.rank, np.uint8), 1 - comm.rank)
        received = np.empty(60_000, np.uint8)
        comm.recv(received, 1 - comm.rank)
        return int(received[-1])

    anyccl.spawn(tune, 2)
    (table,) = tmp_path.glob("tuning/cpu/*.txt")
    table.write_text("anyccl-cpu-tuning 1\npiece=32768\n")
    assert anyccl.spawn(both_send_first, 2) == [1, 0]
