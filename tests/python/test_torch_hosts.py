"""CPU ranks on several hosts under PyTorch, where Gloo carries the messages of libanyccl's own schedules."""

import ctypes
import gc
import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import anyccl.torch
from support import FAKES, process_group, run_job

HOSTS = "ababc"


def check_bits_and_types(rank):
    def noise(rank, count):
        return torch.randn(1009, generator=torch.Generator().manual_seed(rank)).repeat(count // 1009 + 1)[:count]

    for count in (5, 1_500_000):
        parts = [noise(each, count) for each in range(5)]
        expected = ((parts[0] + parts[2]) + (parts[1] + parts[3])) + parts[4]
        data, own = parts[rank].clone(), torch.empty(count // 5)
        dist.reduce_scatter_tensor(own, data)
        dist.all_reduce(data)
        assert torch.equal(data, expected)
        assert torch.equal(own, expected.view(5, -1)[rank])
    sums = torch.full([2, 8], float(rank))
    normed = anyccl.torch.all_reduce_rms_norm(sums, torch.zeros(2, 8), torch.ones(8))
    assert torch.allclose(normed, torch.ones(2, 8))
    eighths = torch.ones(3).to(torch.float8_e4m3fn)
    dist.all_reduce(eighths)
    assert eighths.float().tolist() == [5] * 3


def new_group_on_all_ranks():
    """A rank that is still creating the group would get the fault of the first call there, and not in its own call."""
    group = dist.new_group()
    dist.barrier()
    return group


def check_mismatches(rank):
    for odd in (3, 4):
        group = new_group_on_all_ranks()
        with pytest.raises(anyccl.MismatchError, match=rf"count=1,.* rank {odd} called all_reduce\(count=2,"):
            dist.all_reduce(torch.ones(2 if rank == odd else 1), group=group)
        dist.destroy_process_group(group)


def check_a_late_rank(rank):
    for late in (1, 3):
        group = new_group_on_all_ranks()
        group.set_timeout(timedelta(seconds=1 if HOSTS[rank] == "b" else 30))
        if rank != late:
            with pytest.raises(anyccl.TimeoutError) as caught:
                dist.barrier(group)
            assert caught.value.ranks == (late,)
        dist.barrier()


def check_an_interrupt(rank):
    group = new_group_on_all_ranks()
    if rank == 4:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            dist.barrier(group)
    dist.barrier()
    if rank != 4:
        with pytest.raises(anyccl.AbortedError, match="rank 4 was interrupted"):
            dist.barrier(group)


def check_that_groups_leave_nothing_behind(rank):
    def count():
        gc.collect()
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    counts = []
    for _ in range(3):
        group = dist.new_group()
        data = torch.full([1 << 21], rank)
        dist.broadcast(data, 4, group)
        dist.destroy_process_group(group)
        del group
        assert data[-1] == 4
        counts.append(count())
    assert counts[-1] <= counts[0]


def test_results_and_faults():
    checks = [check_bits_and_types, check_that_groups_leave_nothing_behind]
    checks += [check_mismatches, check_a_late_rank, check_an_interrupt]

    def check_all():
        os.environ["ANYCCL_HOST_ID"] = HOSTS[int(os.environ["RANK"])]
        with process_group() as (rank, _):
            for check in checks:
                check(rank)
            dist.barrier()

    anyccl.spawn(check_all, len(HOSTS))


def test_a_dead_host_is_named_on_all_others():
    script = """
        import os, torch, torch.distributed as dist, anyccl.torch
        rank = int(os.environ["RANK"])
        os.environ.update(ANYCCL_HOST_ID=str(rank), TORCH_GLOO_LAZY_INIT="1")
        dist.init_process_group("anyccl")
        dist.barrier()
        if rank == 1:
            os._exit(0)
        try:
            dist.all_reduce(torch.ones(1 << 20))
        except anyccl.PeerLostError as error:
            os.write(1, f"{error.ranks}\\n".encode())
        """
    output = run_job(3, script)
    assert (output.stdout, output.stderr) == ("(1,)\n" * 2, "")


def test_exit_ends_the_call_of_a_daemon_thread():
    script = """
        import contextlib, os, threading, time, torch, torch.distributed as dist, anyccl.torch
        rank = int(os.environ["RANK"])
        os.environ["ANYCCL_HOST_ID"] = str(rank)
        dist.init_process_group("anyccl")

        def reduce():
            try:
                dist.all_reduce(torch.ones(1 << 20))
            except anyccl.AbortedError as error:
                rank and print(error.ranks)

        if rank == 0:
            threading.Thread(target=reduce, daemon=True).start()
            time.sleep(1)
        else:
            with contextlib.suppress(anyccl.PeerLostError):
                dist.recv(torch.ones(1), 0)  # This lasts until rank 0 has exited.
            reduce()
        """
    output = run_job(2, script)
    assert (output.stdout, output.stderr) == ("(0,)\n", "")


def test_gpu_hosts_compare_their_calls_through_the_store():
    def work():
        from anyccl.torch._store_channel import StoreChannel

        os.environ["ANYCCL_HOST_ID"] = os.environ["RANK"]
        ctypes.CDLL(str(FAKES / "cuda/libcuda.so.1"))
        dist.init_process_group("gloo")
        comm = anyccl.init("cuda:0", dist.group.WORLD, library=FAKES / "nccl-22809/libnccl.so.2", timeout=60)
        StoreChannel(dist.distributed_c10d._get_default_store()).give_to(comm)

        def call_for_ever():
            data = comm.empty(8)
            comm.all_reduce(data, "max" if comm.rank else "sum")
            while True:
                time.sleep(0.005)
                comm.barrier()
                comm.wait()

        with pytest.raises(anyccl.MismatchError, match=r"op=sum\) but rank 1 called all_reduce.*op=max"):
            call_for_ever()
        comm.close()
        dist.barrier()

    anyccl.spawn(work, 2)
