"""Kernels that use every primitive between them. CI compiles them, and triton_checks.py runs them on a GPU."""

import triton
import triton.language as tl

import anyccl.triton as ccl


@triton.jit
def following(heap):
    return (ccl.rank(heap) + 1) % ccl.size(heap)


@triton.jit
def previous(heap):
    return (ccl.rank(heap) + ccl.size(heap) - 1) % ccl.size(heap)


@ccl.jit
def places(heap, x, out):
    tl.store(out + 0, ccl.rank(heap))
    tl.store(out + 1, ccl.size(heap))
    tl.store(out + 2, ccl.rank(heap, "lsa"))
    tl.store(out + 3, ccl.size(heap, "lsa"))
    tl.store(out + 4, ccl.world_rank(heap, "lsa", 0))
    tl.store(out + 5, ccl.reachable(heap, following(heap)))
    tl.store(out + 6, ccl.peer_pointer(heap, x, following(heap)).to(tl.int64))
    tl.store(out + 7, ccl.multicast_pointer(heap, x).to(tl.int64) != 0)


@ccl.jit
def read_peer(heap, x, out, start):
    offsets = tl.arange(0, 1024)
    tl.store(out + offsets, tl.load(ccl.peer_pointer(heap, x + start, following(heap)) + offsets))


@ccl.jit
def move(heap, x, pushed, signalled, pulled, count):
    ccl.barrier(heap)
    ccl.put(heap, pushed, x, count, following(heap))
    ccl.quiet(heap)
    ccl.get(heap, pulled, x, count, following(heap))
    ccl.put_signal(heap, signalled, x, count, following(heap), 0, ccl.barriers_passed(heap))
    ccl.wait(heap, 0, "==", ccl.barriers_passed(heap), previous(heap))


@ccl.jit
def atomics(heap, words, out, THREADS: tl.constexpr):
    """Each thread stores the result that it holds."""
    row = out + tl.program_id(0) * 3 * THREADS + tl.arange(0, THREADS)
    token = ccl.rank(heap) * tl.num_programs(0) + tl.program_id(0) + 1
    tl.store(row, ccl.atomic_add(heap, words, -1, 0))
    tl.store(row + THREADS, ccl.atomic_exchange(heap, words + 1, token, 0))
    tl.store(row + 2 * THREADS, ccl.atomic_compare_exchange(heap, words + 2, 0, token, 0))


@ccl.jit
def signals(heap, out):
    ccl.signal(heap, following(heap), 1, 1 << 40)
    ccl.signal(heap, following(heap), 1, 5, "add")
    sent: tl.constexpr = (1 << 40) + 5
    arrived = ccl.wait(heap, 1, "==", sent) & ccl.wait(heap, 1, "!=", 0) & ccl.wait(heap, 1, ">", sent - 1)
    arrived &= ccl.wait(heap, 1, ">=", sent) & ccl.wait(heap, 1, "<", sent + 1) & ccl.wait(heap, 1, "<=", sent)
    tl.store(out, arrived)
    tl.store(out + 1, tl.load(ccl.signal_pointer(heap, ccl.rank(heap)) + 1, volatile=True))
    ccl.reset_signal(heap, 1)
    tl.store(out + 2, tl.load(ccl.signal_pointer(heap, ccl.rank(heap)) + 1, volatile=True))


@ccl.jit
def signal_only(heap, OP: tl.constexpr):
    ccl.signal(heap, 1, 0, 1, OP)


@ccl.jit
def fence_only(heap, SCOPE: tl.constexpr):
    ccl.fence(heap, SCOPE)


@ccl.jit
def barriers(heap, x, out):
    """Each program reads what its counterpart has just written."""
    program = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
    tl.store(x + program, ccl.barriers_passed(heap).to(tl.int32) * 100 + ccl.rank(heap))
    ccl.fence(heap, "gpu")
    ccl.arrive(heap)
    ccl.await_arrivals(heap)
    ccl.get(heap, out + program, x + program, 1, following(heap))
    ccl.barrier(heap, team="lsa")
    ccl.barrier(heap, 100 + program, order="relaxed")


@ccl.jit
def multicast(heap, x, sums, spread, count, BLOCK: tl.constexpr):
    ccl.barrier(heap, team="lsa")
    total = ccl.multicast_load_sum(heap, x, BLOCK, count)
    tl.store(sums + tl.arange(0, BLOCK), total)
    if ccl.rank(heap, "lsa") == 0:
        ccl.multicast_store(heap, spread, total, count)
    ccl.barrier(heap, team="lsa")


@ccl.jit
def block_all_reduce(heap, x, out, count, OP: tl.constexpr):
    start = tl.program_id(0) * count
    ccl.all_reduce(heap, out + start, x + start, count, OP)


@ccl.jit
def never_signalled(heap, out, sender):
    tl.store(out, ccl.wait(heap, 7, "!=", 0, sender))


@ccl.jit(check_grid=False)
def any_grid(heap, out):
    tl.store(out + tl.program_id(0), ccl.rank(heap) + 1)


@triton.jit
def ordinary(out):
    tl.store(out, 7)


@ccl.autotune([triton.Config({"ROUNDS": rounds}) for rounds in (0, 50, 1, 20)], ["key"], restore_value=["calls"])
@ccl.jit
def tuned(heap, calls, key, ROUNDS: tl.constexpr):
    """Ranks with different configurations would wait for each other in vain."""
    tl.static_assert(ROUNDS > 0)
    tl.store(calls, tl.load(calls) + 1)
    for _ in range(ROUNDS):
        ccl.barrier(heap)
