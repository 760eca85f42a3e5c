"""With ANYCCL_TEST_GPU set: PyTorch and CuPy on a real GPU, which all ranks share."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import anyccl.torch
import norm_checks
import random_calls
from support import process_group
from test_torch_examples import train_on_both

SLOW_KERNEL = 200_000_000  # It runs for this many cycles, so work on the wrong stream would overtake it.


def share_the_gpu():
    # NCCL lets ranks share a GPU only if it takes them for different hosts.
    os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    return torch.device("cuda", 0)


def check_pytorch(comm):
    data = torch.zeros(4, 6, device="cuda", dtype=torch.bfloat16)
    comm.all_reduce(data)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW_KERNEL)
        data += comm.rank + 1
        comm.all_reduce(data)
        torch.cuda._sleep(SLOW_KERNEL)
    comm.all_reduce(data[:, ::2], stream=stream)
    with torch.cuda.stream(stream):
        assert comm.all_gather(data).tolist() == [[6, 3] * 3] * 8

    shared = comm.empty(1000, torch.float32).fill_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        comm.all_reduce(shared)
    graph.replay()
    graph.replay()
    comm.wait()
    assert shared.tolist() == [4] * 1000
    with pytest.raises(anyccl.InvalidArgumentError, match="is on cpu"):
        comm.all_reduce(torch.ones(1))


def check_cupy(comm):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        data = cupy.zeros((4, 6), "float32")
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLOW_KERNEL)
        data += comm.rank + 1
        comm.all_reduce(data)
    comm.all_reduce(data.T[::2], stream=stream)
    with stream:
        assert comm.all_gather(data).tolist() == [[6, 3] * 3] * 8
        shared = cupy.from_dlpack(comm.empty((2, 3), "int64"))
        shared[...] = 2
        assert comm.all_reduce(shared, "prod").tolist() == [[4] * 3] * 2


def check_heap(comm):
    import cupy

    heap = comm.heap(1 << 20)
    x, counts = heap.zeros((4, 256), torch.bfloat16), cupy.from_dlpack(heap.zeros(6, "int32"))
    x += comm.rank + 1
    heap.peer(counts[::2], 1 - comm.rank)[...] = comm.rank + 1
    residual = torch.ones_like(x)
    comm.all_reduce_rms_norm(x, residual, torch.full_like(x[0], 5), 0)
    comm.barrier()
    comm.wait()
    assert (x.unique().tolist(), residual.unique().tolist()) == ([5], [4])
    assert counts.tolist() == [2 - comm.rank, 0] * 3


@pytest.mark.parametrize("check", [check_pytorch, check_cupy, check_heap])
def test_tensors_on_their_frameworks_stream(check):
    def work():
        with anyccl.init(share_the_gpu()) as comm:
            assert ".".join(map(str, torch.cuda.nccl.version())) in comm.description
            check(comm)

    anyccl.spawn(work, 2)


def test_random_calls_give_what_gloo_gives(has_adapter):
    def compare():
        device = share_the_gpu()
        with process_group(device_id=device) as (rank, _):
            if rank != 2:  # With `device_id`, even the first batch need not involve all ranks.
                batch = [dist.P2POp(dist.irecv if rank else dist.isend, torch.ones(1, device=device), 1 - rank)]
                dist.batch_isend_irecv(batch)[0].wait()
            random_calls.compare(dist.group.WORLD, dist.new_group(backend="gloo"), range(240), device)
            pair = torch.full([1 << 20], rank, device=device)
            if rank != 1:  # Neither needs the third rank.
                dist.send(pair, 2) if rank == 0 else dist.recv(pair, 0)
                # NCCL connects each direction at its first message, and holds the host until then.
                dist.send(pair, 0) if rank == 2 else dist.recv(pair, 2)
                assert pair.sum() == 0
            work = dist.irecv(pair, 2) if rank == 0 else None
            dist.barrier()
            if rank != 1:
                work.wait() if rank == 0 else dist.send(pair + 1, 0)
                assert pair[0] == (rank == 0)

            torch.cuda._sleep(SLOW_KERNEL)
            late = torch.ones(4, device=device)
            work = dist.all_reduce(late, async_op=True)
            assert not work.is_completed()
            assert work.get_future().wait()[0].tolist() == [3] * 4
            dist.barrier()

    anyccl.spawn(compare, 3)


def test_our_own_kernels_serve_pytorch(has_adapter):
    def compare():
        device = share_the_gpu()
        os.environ["ANYCCL_BACKEND"] = "direct"
        with process_group(device_id=device) as (rank, _):
            random_calls.compare(dist.group.WORLD, dist.new_group(backend="gloo"), range(120), device)
            norm_checks.check_operator(device, "inductor")
            norm_checks.check_that_a_row_does_not_depend_on_its_batch(device)

            inputs, residual, weight = norm_checks.operands(device, 5)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                results = norm_checks.layer(inputs[rank], residual, weight, None)
            graph.replay()
            expected = norm_checks.run(norm_checks.layer, "cpu", 5, None)
            assert norm_checks.same_bits([each.cpu() for each in (residual, *results)], expected)

    anyccl.spawn(compare, 2)


def test_tensors_from_the_pool(has_adapter):
    def read_sum(tensor):
        dist.all_reduce(tensor)
        return tensor[0].item()

    def work():
        device = share_the_gpu()
        os.environ["ANYCCL_DETERMINISTIC"] = "1"
        with process_group(device_id=device) as (rank, _):
            pool = anyccl.torch.mem_pool(bytes=64 << 20)
            with torch.cuda.use_mem_pool(pool):
                small, one, other = (torch.ones(count, device=device) for count in (8, 1 << 20, 1 << 20))
                with pytest.raises(torch.OutOfMemoryError):
                    torch.ones(1 << 25, device=device)
            del pool
            dist.all_reduce(one)
            assert one.unique().tolist() == [2]
            # Small tensors are copied in any case, so they may lie anywhere.
            small = small if rank == 0 else small.clone()
            dist.all_reduce(small)
            assert small.tolist() == [2] * 8
            dist.barrier()
            with pytest.raises(anyccl.MismatchError, match="symmetric buffers at"):
                read_sum(one if rank == 0 else other)

    anyccl.spawn(work, 2)


def test_training_matches_pytorchs_nccl(has_adapter):
    def train():
        device = share_the_gpu()
        with process_group():
            return train_on_both(device, "nccl")

    for ours, theirs in anyccl.spawn(train, 2)[0]:
        assert ours == pytest.approx(theirs, rel=1e-4)
        assert ours[-1] < 0.8 * ours[0]


def test_a_stopped_rank_ends_in_an_error(has_adapter):
    def work():
        data = torch.ones(8, device=share_the_gpu())
        with process_group() as (rank, _):
            dist.all_reduce(data)
            dist.barrier()
            if rank == 1:
                os.kill(os.getpid(), signal.SIGSTOP)
            dist.group.WORLD.set_timeout(timedelta(seconds=2))
            dist.all_reduce(data)
            torch.cuda.synchronize()
            dist.all_reduce(data)

    with pytest.raises(anyccl.TimeoutError) as caught:
        anyccl.spawn(work, 2)
    assert caught.value.ranks == (1,)
