"""What each rank does to check the primitives and the examples on a real GPU. Ranks may be threads or processes."""

import itertools
import time

import pytest
import torch
import triton

import anyccl
import gather_matmul
import one_shot
import ring
import triton_kernels as kernels


class Rank:
    def __init__(self, comm, host, provider, force_network):
        self.comm, self.host = comm, host
        self.rank, self.size = comm.rank, comm.size
        self.following, self.previous = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        self.force_network = force_network
        self._provider = provider
        self._heaps = []  # Freeing one would wait for the kernels of other threads.

    def new_heap(self):
        self._heaps.append(self.comm.heap(8 << 20, self._provider, force_network=self.force_network))
        return self._heaps[-1]

    def host_barrier(self):
        self.comm.wait()
        self.host.barrier()

    def launch(self, kernel, grid, *arguments, times=1):
        """Between launches no kernel spins, so ranks may load, allocate and copy."""
        kernel.warmup(*arguments, grid=grid)
        self.host_barrier()
        for _ in range(times):
            kernel[grid](*arguments)
        self.host_barrier()

    def data_of_all(self, shape, dtype):
        """Small integers, whose sums are exact in every type."""
        values = torch.randint(1, 16, (self.size, *shape), generator=torch.Generator().manual_seed(sum(shape)))
        return values.to(dtype)

    def gather(self, tensor):
        return self.host.all_gather(tensor.cpu()[None])


def zeros(shape, dtype):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def places_and_pointers(me):
    heap = me.new_heap()
    x, out = heap.zeros(2048, torch.int32), zeros(8, torch.int64)
    me.launch(kernels.places, (1,), heap, x, out)
    view = heap.peer(x, me.following)
    assert (view is None) == me.force_network == heap.needs_network
    team = heap.lsa_team
    address = 0 if view is None else view.data_ptr()
    expected = [me.rank, me.size, me.rank - team.start, len(team), team.start, view is not None, address]
    assert out.tolist() == [*expected, heap.has_multicast]
    if view is None:
        return
    data, out = me.data_of_all((2048,), torch.int32), zeros(1024, torch.int32)
    x.copy_(data[me.rank])
    for start in (16, 3):
        me.launch(kernels.read_peer, (1,), heap, x, out, start)
        assert out.tolist() == data[me.following, start : start + 1024].tolist()
    assert heap.peer(x[5::7], me.following).tolist() == data[me.following, 5::7].tolist()


def put_and_get(me):
    heap = me.new_heap()
    data = me.data_of_all((70_100,), torch.int8)
    for offset, count in [(0, 70_001), (4, 9_999), (1, 77), (3, 2)]:
        x, *results = (heap.zeros(70_100, torch.int8) for _ in range(4))
        x.copy_(data[me.rank])
        me.launch(kernels.move, (1,), heap, *(tensor[offset:] for tensor in (x, *results)), count)
        for result, sender in zip(results, (me.previous, me.previous, me.following), strict=True):
            expected = torch.zeros_like(data[0])
            expected[offset : offset + count] = data[sender, offset : offset + count]
            assert torch.equal(result.cpu(), expected)


def atomics(me):
    heap, programs, threads = me.new_heap(), 3, 128
    for dtype in (torch.int32, torch.int64):
        words, out = heap.zeros(3, dtype), zeros((programs, 3, threads), dtype)
        me.launch(kernels.atomics, (programs,), heap, words, out, threads)
        seen, final = me.gather(out).flatten(0, 1), me.gather(words)[0].tolist()
        assert torch.equal(seen, seen[..., :1].expand_as(seen))
        added, exchanged, compared = seen[..., 0].T.tolist()
        total = programs * me.size
        assert sorted([*added, final[0]]) == list(range(-total, 1))
        assert sorted([*exchanged, final[1]]) == list(range(total + 1))
        assert compared == [0 if token == final[2] else final[2] for token in range(1, total + 1)]


def signals(me):
    heap, out = me.new_heap(), zeros(3, torch.int64)
    for _ in range(2):
        me.launch(kernels.signals, (1,), heap, out.zero_())
        assert out.tolist() == [1, (1 << 40) + 5, 0]


def barriers_in_a_graph(me):
    heap = me.new_heap()
    x, out = heap.zeros(6, torch.int32), heap.zeros(6, torch.int32)
    me.launch(kernels.barriers, (3, 2), heap, x, out)
    assert out.tolist() == [me.following] * 6
    graph = me.comm.capture(lambda: kernels.barriers[(3, 2)](heap, x, out), torch.cuda.current_stream())
    me.host_barrier()
    for _ in range(10):
        graph.launch()
    me.host_barrier()
    assert out.tolist() == [2 * 10 * 100 + me.following] * 6

    with torch.cuda.stream(torch.cuda.ExternalStream(me.comm.create_stream())):  # It has its own counters.
        me.launch(kernels.barriers, (3, 2), heap, x, out)
        assert out.tolist() == [me.following] * 6


def multicast(me):
    heap = me.new_heap()
    for dtype, offset, count in [(torch.float32, 0, 50), (torch.bfloat16, 0, 63), (torch.float16, 1, 7)]:
        data = me.data_of_all((65,), dtype)
        x, spread, sums = heap.zeros(65, dtype).copy_(data[me.rank]), heap.zeros(65, dtype), zeros(64, dtype)
        me.launch(kernels.multicast, (1,), heap, x[offset:], sums, spread[offset:], count, 64)
        expected = data[list(heap.lsa_team)].sum(0)[offset : offset + count].tolist() + [0] * (64 - count)
        assert sums.tolist() == spread[offset : offset + 64].tolist() == expected


def block_all_reduce(me):
    heap = me.new_heap()
    for dtype, op in [(torch.float32, "sum"), (torch.bfloat16, "avg"), (torch.int64, "max")]:
        data = torch.randn(3 * 333, generator=torch.Generator().manual_seed(me.rank)).mul(100).to(dtype)
        x, out = heap.zeros(3 * 333, dtype).copy_(data), heap.zeros(3 * 333, dtype)
        me.launch(kernels.block_all_reduce, (3,), heap, x, out, 333, op)
        assert torch.equal(out.cpu(), me.host.all_reduce(data, op))


def grids(me):
    heap, out = me.new_heap(), zeros(50_000, torch.int32)
    with pytest.raises(anyccl.InvalidArgumentError, match="check_grid=False"):
        kernels.fence_only[(len(out),)](heap, "sys")
    me.launch(kernels.any_grid, (len(out),), heap, out)
    kernels.ordinary[(1,)](out)
    assert out.tolist() == [7] + [me.rank + 1] * (len(out) - 1)


def autotuning(me):
    heap, calls = me.new_heap(), zeros(1, torch.int32)
    me.launch(kernels.tuned, (1,), heap, calls, 32)
    (config,) = kernels.tuned.chosen(heap).values()
    assert me.gather(torch.tensor(config.kwargs["ROUNDS"])).unique().tolist() in ([1], [20], [50])
    assert calls.item() == 1


def one_shot_example(me):
    heap, n = me.new_heap(), 10_001
    if heap.needs_network:
        return
    data = torch.randn((20, n), generator=torch.Generator().manual_seed(me.rank))
    rows, expected, grid = data.cuda(), me.host.all_reduce(data), (triton.cdiv(n, 1024),)
    for alternates in (False, True):
        buffers = [heap.zeros(n, torch.float32) for _ in range(1 + alternates)]
        outputs = [zeros(n, torch.float32) for _ in rows]
        options = {"launch_pdl": alternates and torch.cuda.get_device_capability() >= (9, 0)}
        one_shot.all_reduce.warmup(heap, buffers[0], outputs[0], n, 1024, alternates, grid=grid, **options)
        me.host_barrier()
        for x, row, out in zip(itertools.cycle(buffers), rows, outputs):
            one_shot.all_reduce[grid](heap, x.copy_(row), out, n, 1024, alternates, **options)
        me.host_barrier()
        assert torch.equal(torch.stack(outputs).cpu(), expected)


def ring_example(me):
    heap, n = me.new_heap(), 50_001
    data = me.data_of_all((n,), torch.float32)
    x, out = heap.zeros(n, torch.float32).copy_(data[me.rank]), zeros(n, torch.float32)
    me.launch(ring.pass_on, (4,), heap, x, heap.zeros((4, 2, 1024), torch.float32), out, n, 2, 1024, times=2)
    assert torch.equal(out.cpu(), data[me.previous] ** 2)


def gather_matmul_example(me):
    heap, (m, n, k) = me.new_heap(), (128, 192, 256)
    a, gathered = heap.zeros((m, k), torch.float16), heap.zeros((me.size * m, k), torch.float16)
    b, c = me.data_of_all((k, n), torch.float16)[0], zeros((me.size * m, n), torch.float16)
    for shift in (8, 7):
        data = me.data_of_all((m, k), torch.float16) - shift
        a.copy_(data[me.rank])
        me.launch(gather_matmul.gather_matmul, (5,), heap, a, gathered, b.cuda(), c, m, n, k, 64)
        assert torch.equal(c.cpu(), (data.flatten(0, 1).float() @ b.float()).half())


def a_rank_that_never_arrives(me):
    """The communicator cannot be used after this check."""
    heap, out, absent = me.new_heap(), zeros(1, torch.int32) + 5, me.size - 1
    kernels.never_signalled.warmup(heap, out, absent, grid=(1,))
    me.host_barrier()
    results = []

    def wait_in_vain():
        if me.rank == 0:
            me.comm.set_timeout(1)
            kernels.never_signalled[(1,)](heap, out, absent)
            results.append(out.item())
        for _ in range(300):
            time.sleep(0.1)

    with pytest.raises(anyccl.TimeoutError, match="signal 7") as caught:
        wait_in_vain()
    assert (caught.value.ranks, results) == ((absent,), [])
    assert me.rank != 0 or out.item() == 0
    me.host.barrier()


CHECKS = [
    places_and_pointers,
    put_and_get,
    atomics,
    signals,
    barriers_in_a_graph,
    multicast,
    block_all_reduce,
    grids,
    autotuning,
    one_shot_example,
    ring_example,
    gather_matmul_example,
    a_rank_that_never_arrives,
]


def run(checks, comm, host, provider, force_network=False):
    """Returns the rank, whose heaps must last until all threads have finished."""
    me = Rank(comm, host, provider, force_network)
    try:
        with torch.cuda.stream(torch.cuda.ExternalStream(comm.create_stream())):
            for check in checks:
                check(me)
                host.barrier()
    except BaseException:
        host.abort()
        comm.abort()
        raise
    return me
