"""The torch.distributed back end on CPUs. Starting a rank takes seconds, so each job checks several things."""

import contextlib
import os
import random
import signal
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import anyccl.torch
import norm_checks
import random_calls
from support import FULL, SEED, eventually, process_group, run_job

FIRST_SEED = random.Random(SEED).randrange(3000 - 450)
SEEDS = range(3000) if FULL else range(FIRST_SEED, FIRST_SEED + 450)


def test_random_calls_give_what_gloo_gives():
    def compare():
        with process_group() as (rank, _):
            random_calls.compare(dist.group.WORLD, dist.new_group(backend="gloo"), SEEDS)
            ours, gloo = dist.new_group([0, 2]), dist.new_group([0, 2], backend="gloo")
            if rank != 1:
                random_calls.compare(ours, gloo, SEEDS[:150])

    anyccl.spawn(compare, 3)


def test_the_fused_norm_is_an_operator_that_compiles():
    def check():
        with process_group():
            norm_checks.check_operator("cpu", "aot_eager")
            norm_checks.check_that_a_row_does_not_depend_on_its_batch("cpu")

    anyccl.spawn(check, 2)


def check_objects(rank, size):
    gathered, broadcast, scattered = [None] * size, [{"from": rank}, "é" * rank], [None]
    dist.all_gather_object(gathered, "x" * 1000 * rank)
    dist.broadcast_object_list(broadcast, 1)
    dist.scatter_object_list(scattered, [[i] * i for i in range(size)], 0)
    assert (gathered, broadcast, scattered) == (
        ["x" * 1000 * i for i in range(size)],
        [{"from": 1}, "é"],
        [[rank] * rank],
    )
    dist.gather_object(rank, gathered if rank == 1 else None, 1)
    assert rank != 1 or gathered == list(range(size))
    if rank == 0:
        dist.send_object_list([{1, 2}], size - 1)
    if rank == size - 1:
        dist.recv_object_list(scattered, 0)
        assert scattered == [{1, 2}]


def check_what_gloo_lacks(rank, size):
    average, numbers, scaled = torch.tensor([2.0 * rank]), torch.tensor([rank + 1j]), torch.ones(2)
    dist.all_reduce(average, dist.ReduceOp.AVG)
    dist.reduce(numbers, 0)
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(0.5))
    assert (average.item(), scaled.tolist()) == (size - 1, [size / 2] * 2)
    assert numbers.item() == (sum(range(size)) + size * 1j if rank == 0 else rank + 1j)
    uneven = [torch.empty(count, dtype=torch.int16) for count in range(size)]
    dist.all_gather(uneven, torch.full([rank], rank, dtype=torch.int16))
    assert [part.tolist() for part in uneven] == [[count] * count for count in range(size)]
    own = torch.empty(rank)
    dist.reduce_scatter(own, [torch.ones(count) for count in range(size)])
    assert own.tolist() == [size] * rank


def check_special_tensors(rank, size):
    sparse = torch.sparse_coo_tensor([[0, rank + 1]], torch.ones(2, 3), (size + 1, 3), check_invariants=True)
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [[size] * 3] + [[1] * 3] * size
    parameters = [torch.nn.Parameter(torch.zeros(())) for _ in range(size)]
    dist.all_gather(parameters, torch.tensor(float(rank), requires_grad=True), async_op=True).wait()
    assert [parameter.item() for parameter in parameters] == list(range(size))
    with torch.inference_mode():
        columns = torch.ones(2, 3).t()
        dist.all_reduce(columns, async_op=True).wait()
        assert (columns == size).all()


def check_messages(rank, size):
    value = torch.tensor([rank])
    if rank != 0:
        return dist.send(value, 0, tag=5)
    senders = set()
    for _ in range(size - 1):
        senders.add(sender := dist.recv(value, tag=5))
        assert value.item() == sender
    assert senders == set(range(1, size))
    return None


def check_batches(rank, size):
    received = torch.empty(1)
    ring = [
        dist.P2POp(dist.isend, torch.ones(1) * rank, (rank + 1) % size),
        dist.P2POp(dist.irecv, received, (rank - 1) % size),
    ]
    sending, receiving = dist.batch_isend_irecv(ring)
    assert sending.wait()
    assert receiving.wait()
    assert receiving.exception() is None
    assert received.item() == receiving.source_rank() == (rank - 1) % size


def check_that_ranks_may_take_different_ways(rank, size):
    """A strided tensor goes through Python, and a plain one does not. A dropped call keeps its tensors."""
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.double):
        data = torch.ones(4, dtype=dtype)[::2] if rank % 2 else torch.ones(2, dtype=dtype)
        gathered = torch.empty(2 * size, dtype=dtype)
        dist.all_reduce(data.clone(), async_op=True)
        dist.all_reduce(data, async_op=True)
        dist.broadcast(data, 1)
        dist.all_gather_into_tensor(gathered, data, async_op=True)
        dist.reduce_scatter_tensor(data, gathered, dist.ReduceOp.MAX)
        assert data.tolist() == [size] * 2


def check_meshes(rank, size):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    mesh = dist.init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("rows", "columns"))
    matrix = torch.arange(64.0).view(8, 8)
    sharded = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)])
    product = sharded @ distribute_tensor(matrix, mesh, [Replicate(), Shard(0)])
    assert product.placements[1] == Partial()
    assert torch.equal(product.redistribute(mesh, [Shard(1), Shard(0)]).full_tensor(), matrix @ matrix)
    assert functional.all_reduce(torch.ones(1), "sum", mesh["rows"]).item() == 2
    swapped = functional.all_to_all_single(torch.full([size], rank), None, None, dist.group.WORLD)
    assert swapped.tolist() == list(range(size))


def check_wrappers_and_overlaps(rank, size):
    from torch.distributed.tensor import Replicate, distribute_tensor

    pending = functional.all_reduce(torch.ones(8), "sum", dist.group.WORLD)[4:]
    dist.all_reduce(pending)
    assert pending.tolist() == [size * size] * 4
    distributed = distribute_tensor(torch.ones(8), dist.init_device_mesh("cpu", (size,)), [Replicate()])
    with pytest.raises((anyccl.UnsupportedError, NotImplementedError), match=r"DTensor has no memory|c10d.allreduce_"):
        dist.group.WORLD.allreduce([distributed[4:]]).wait()

    data = torch.full([size], rank)
    dist.all_to_all_single(data, data)
    assert data.tolist() == list(range(size))
    dist.group.WORLD._reduce_scatter_base(data[:1], data).wait()
    assert data[0] == size * rank


def check_short_forms(rank, size):
    group, value, parts = dist.group.WORLD, torch.tensor([rank]), list(torch.zeros(size, 1, dtype=torch.int64))
    group.allgather(parts, value).wait()
    group.allreduce([value], dist.ReduceOp.MAX).wait()
    group.reduce(value, 1, op=dist.ReduceOp.SUM).wait()
    group.broadcast(value, root=1).wait()
    assert value.item() == size * (size - 1)
    group.scatter(value, parts if rank == 0 else [], 0).wait()
    group.barrier(timeout=timedelta(seconds=100)).wait()
    assert value.item() == rank


CHECKS = [check_wrappers_and_overlaps, check_short_forms, check_batches, check_that_ranks_may_take_different_ways]
CHECKS += [check_objects, check_what_gloo_lacks, check_special_tensors, check_messages, check_meshes]


def test_every_form(has_adapter):
    def check_all():
        with process_group() as place:
            assert dist.get_backend() == dist.group.WORLD.name() == "anyccl"
            assert isinstance(dist.group.WORLD, anyccl.torch.ProcessGroupAnyccl)
            assert (type(dist.group.WORLD) is dist.ProcessGroup) == has_adapter
            for check in CHECKS:
                check(*place)
            with anyccl.init(group=dist.new_subgroups(2)[0]) as comm:
                assert comm.all_gather(torch.tensor(place[0])).tolist() == [place[0] & ~1, place[0] | 1]

    anyccl.spawn(check_all, 4)


def test_several_hosts_without_mpi():
    def check_all():
        os.environ["ANYCCL_HOST_ID"] = "abab"[int(os.environ["RANK"])]
        with process_group() as (rank, size):
            random_calls.compare(dist.group.WORLD, dist.new_group(backend="gloo"), SEEDS[: len(SEEDS) // 5])
            for check in CHECKS:
                check(rank, size)

    anyccl.spawn(check_all, 4)


def check_overlap(rank):
    """Rank 0's calls must finish while it makes no further call. Rank 1 joins them only after they have started."""
    signals = dist.new_group()
    data, message = torch.ones(1 << 20), torch.full([1 << 20], float(rank))
    if rank == 0:
        works = [dist.all_reduce(data, async_op=True), dist.irecv(message, 1)]
        assert not any(work.is_completed() for work in works)
        with pytest.raises(TimeoutError):
            works[0].wait(timedelta(milliseconds=20))
    dist.barrier(signals)
    if rank == 0:
        eventually(lambda: data[-1] == 2 and message[-1] == 1)
        assert [work.get_future().wait()[0].sum().item() for work in works] == [2 << 20, 1 << 20]
    else:
        dist.all_reduce(data)
        dist.send(message, 0)


def check_hooks(rank):
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power_sgd

    # This hook waits for collectives inside the callback of another's future.
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64), find_unused_parameters=True)
    model.register_comm_hook(power_sgd.PowerSGDState(None, start_powerSGD_iter=2), power_sgd.powerSGD_hook)
    for _ in range(5):
        model(torch.full([2, 64], float(rank))).sum().backward()
    gradients = [torch.empty(64, 64) for _ in range(2)]
    dist.all_gather(gradients, model.module.weight.grad)
    assert torch.equal(*gradients)


def check_order_of_callbacks(rank):
    """Rank 0 attaches its callback before the first call ends, and rank 1 afterwards."""
    signals = dist.new_group()
    first, second, third = torch.ones(1), torch.tensor([10.0]), torch.tensor([100.0])
    if rank == 1:
        dist.barrier(signals)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (first, second)]
    if rank == 1:
        works[0].wait()
    done = works[0].get_future().then(lambda _: dist.all_reduce(third))
    if rank == 0:
        dist.barrier(signals)
    done.wait()
    assert (second.item(), third.item()) == (20, 200)


def check_that_a_dropped_call_frees_its_tensor(rank):
    data = torch.ones(1)
    dropped = weakref.ref(data.untyped_storage())
    dist.all_reduce(data, async_op=True)
    del data
    while True:
        freed = torch.tensor(int(dropped() is None))
        dist.all_reduce(freed, dist.ReduceOp.MIN)
        if freed:
            return


def check_that_a_signal_skips_no_call(rank):
    """The handler raises while rank 0's thread runs the queue, with a call in Python still to come."""

    def give_up(*_):
        raise InterruptedError

    group, signals = dist.new_group(), dist.new_group()
    plain, strided, last = torch.ones(1), torch.full([4], 10.0)[::2], torch.full([2], 1000.0)
    signal.signal(signal.SIGALRM, give_up)
    dist.barrier(signals)
    with contextlib.suppress(InterruptedError, anyccl.AbortedError):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01) if rank == 0 else time.sleep(0.03)
            works = [dist.all_reduce(data, group=group, async_op=True) for data in (plain, strided)]
            dist.all_reduce(last, group=group) if rank == 0 else works[1].wait()
            assert strided.tolist() == [20, 20]
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    group.abort()
    dist.barrier(signals)


def check_data_loader(rank):
    unfinished = dist.all_reduce(torch.ones(1), async_op=True) if rank == 0 else None
    batches = list(torch.utils.data.DataLoader(range(8), 4, num_workers=2, multiprocessing_context="fork"))
    assert torch.cat(batches).tolist() == list(range(8))
    assert (unfinished or dist.all_reduce(torch.ones(1), async_op=True)).get_future().wait()[0].item() == 2


def check_faults(rank):
    group = dist.new_group()
    with pytest.raises(anyccl.MismatchError, match="rank 0 called all_reduce") as caught:
        dist.all_reduce(torch.ones(rank + 1), group=group, async_op=True).wait()
    assert caught.value.ranks == (0, 1)

    group = dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)
    with pytest.raises(RuntimeError, match="ranks disagree"):
        model(torch.ones(2)).sum().backward() if rank == 0 else dist.barrier(group)

    short, interrupted, stuck = dist.new_group(timeout=timedelta(seconds=2)), dist.new_group(), dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=stuck)
    if rank == 0:
        with pytest.raises(anyccl.TimeoutError, match=r"after 2 s .*waiting for rank 1"):
            dist.broadcast(torch.ones(1), 0, short)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        work = dist.barrier(interrupted, async_op=True)
        time.sleep(0.1)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            work.wait()
        loss = model(torch.ones(2)).sum()
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt), contextlib.suppress(RuntimeError):
            loss.backward()
    dist.barrier()
    with pytest.raises(anyccl.AbortedError, match="rank 0 was interrupted"):
        dist.barrier(stuck)
    dist.all_reduce(torch.ones(1, dtype=torch.int16), async_op=True)
    with pytest.raises(anyccl.UnsupportedError, match="an earlier asynchronous call was refused"):
        dist.barrier()
    with pytest.raises(anyccl.AbortedError):
        dist.barrier(interrupted)
    with pytest.raises(ValueError, match="the list has 1 tensors"):
        dist.all_gather([torch.ones(1)], torch.ones(1))


def test_asynchronous_calls_and_faults(has_adapter):
    def check_all():
        with process_group() as (rank, _):
            check_that_a_dropped_call_frees_its_tensor(rank)
            check_that_a_signal_skips_no_call(rank)
            for check in (check_overlap, check_hooks, check_order_of_callbacks, check_data_loader, check_faults):
                check(rank)

    anyccl.spawn(check_all, 2)


def test_a_store_may_hold_an_earlier_jobs_keys_and_a_missing_rank_is_named():
    store = dist.HashStore()

    def job(ranks, timeout=60):
        outcomes = {}

        def run(rank):
            try:
                group = anyccl.torch.ProcessGroupAnyccl(store, rank, 3, timedelta(seconds=timeout))
            except anyccl.TimeoutError as error:
                outcomes[rank] = error.ranks
            else:
                outcomes[rank] = group.allreduce([torch.ones(1)]).get_future().wait()[0].item()
                group.shutdown()

        threads = [threading.Thread(target=run, args=[rank]) for rank in ranks]
        for thread in threads:
            thread.start()
            time.sleep(0.02)
        for thread in threads:
            thread.join()
        return outcomes

    assert job([0, 1, 2]) == job([2, 1, 0]) == {0: 3, 1: 3, 2: 3}
    assert job([0, 2], timeout=1) == {0: (1,), 2: (1,)}
    assert job([1, 2, 0]) == {0: 3, 1: 3, 2: 3}


@pytest.mark.parametrize("hosts", ["aa", "ab"])
def test_exit_finishes_what_it_can_and_never_hangs(hosts):
    output = run_job(
        2,
        f"""
        import atexit, os, time, torch, torch.distributed as dist
        atexit.register(lambda: dist.barrier(async_op=True).wait())
        import anyccl.torch
        os.environ["ANYCCL_HOST_ID"] = {hosts!r}[int(os.environ["RANK"])]
        dist.init_process_group("anyccl")
        data = torch.ones(1 << 20)
        never = dist.irecv(torch.ones(1), 1 - dist.get_rank(), tag=9)
        assert not never.is_completed()
        if dist.get_rank() == 0:
            dist.all_reduce(data, async_op=True)
            dist.isend(torch.ones(1 << 20), 1)
        else:
            time.sleep(0.5)
            dist.all_reduce(data)
            assert data[-1] == 2
            dist.recv(data, 0)
            assert data[-1] == 1
        """,
    )
    assert output.stderr == ""
