"""With ANYCCL_TEST_GPU set: a PyTorch program never gets to use the result of a collective that has failed."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import torch
import torch.distributed as dist

import anyccl.torch  # noqa: F401
from anyccl._spawn import free_port
from support import ROOT

BACKENDS = ["vendor", "direct"]


def join():
    """Joins the default group, and returns this rank and a tensor of ones that has been through a first call."""
    # NCCL lets ranks share a GPU only if it takes them for different hosts.
    os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    dist.init_process_group("anyccl")
    data = torch.ones(1 << 16, device="cuda")
    dist.all_reduce(data, dist.ReduceOp.MAX)
    assert data[-1].item() == 1
    dist.barrier()
    return dist.get_rank(), data


def lose_the_last_rank():
    dist.barrier()
    if dist.get_rank() == dist.get_world_size() - 1:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)


def run_ranks(size, backend, body, survivors=None):
    """Runs a script on each rank, with no launcher to end the job when one dies. The survivors must all succeed."""
    script = "from test_real_gpu_faults import *\nrank, data = join()\n" + textwrap.dedent(body)
    job = {
        **os.environ,
        "WORLD_SIZE": str(size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "ANYCCL_BACKEND": backend,
        "ANYCCL_TIMEOUT": "40",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/python"), *sys.path]),
    }
    ranks = [subprocess.Popen([sys.executable, "-c", script], env={**job, "RANK": str(rank)}) for rank in range(size)]
    try:
        assert {rank.wait(80) for rank in ranks[:survivors]} == {0}
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("read", ["data[-1].item()", "torch.save(data, io.BytesIO())", "float(data.sum())"])
def test_a_killed_rank_is_raised_by_the_read(backend, read):
    script = f"""
        import io
        lose_the_last_rank()
        results = []
        with pytest.raises(anyccl.PeerLostError, match="lost rank 1"):
            dist.all_reduce(data)
            results.append({read})
        assert not results
        assert {backend!r} != "direct" or data.isnan().all()
        dist.destroy_process_group()
        """
    run_ranks(2, backend, script, survivors=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_unequal_counts_give_no_rank_a_number(backend):
    script = """
        with pytest.raises(anyccl.MismatchError, match=r"count=8.*count=16"):
            dist.all_reduce(data[: 8 << rank])
            data.cpu()
        time.sleep(0.5)
        """
    run_ranks(2, backend, script)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_replay_is_followed_by_the_fault(backend):
    script = """
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(data)
        graph.replay()
        assert data[0].item() == 2
        lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError):
            graph.replay()
            torch.cuda.synchronize()
        """
    run_ranks(2, backend, script, survivors=1)


def test_training_gets_the_fault_once():
    script = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())

        def step():
            model(torch.ones(8, device="cuda")).sum().backward()
            return model.module.weight.grad.sum().item()

        assert [step() for _ in range(3)] == [64, 128, 192]
        lose_the_last_rank()
        with pytest.raises(RuntimeError, match="lost rank 1"):
            step()
        time.sleep(1)
        """
    run_ranks(2, "vendor", script, survivors=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_survivors_catch_the_fault_and_shrink(backend):
    script = """
        comm = anyccl.init(data.device)
        assert comm.all_reduce(data)[0].item() == 3
        lose_the_last_rank()
        with pytest.raises(anyccl.PeerLostError):
            comm.all_reduce(data).tolist()
        rest = comm.shrink()
        assert rest.all_reduce(data.fill_(1))[0].item() == 2
        """
    run_ranks(3, backend, script, survivors=2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_suspension_longer_than_the_deadline_is_no_fault(backend):
    script = """
        comm = anyccl.init(data.device)
        comm.all_reduce(data).tolist()
        comm.set_timeout(3)
        dist.barrier()
        pause = f"sleep 0.3; kill -STOP {os.getpid()}; sleep 4; kill -CONT {os.getpid()}; sleep 0.3"
        with subprocess.Popen(["sh", "-c", pause]) as suspension:
            if rank == 1:
                suspension.wait()
            assert comm.all_reduce(data)[0].item() == 4
        comm.wait()
        """
    run_ranks(2, backend, script)
