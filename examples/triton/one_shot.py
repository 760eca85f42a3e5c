"""An all-reduce in which each rank reads all others: anyccl run -n 4 -- python one_shot.py"""

import torch
import triton
import triton.language as tl

import anyccl
import anyccl.triton as ccl


@ccl.jit
def all_reduce(heap, x, out, slots, n, BLOCK: tl.constexpr):
    """`slots` lies in the heap, and has 2 * BLOCK elements for each program. `x` may be `out`."""
    inside = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * BLOCK + inside
    # With two slots in turn, a peer that still reads the last launch's needs no second barrier.
    slot = slots + (2 * tl.program_id(0) + ccl.barriers_passed(heap) % 2) * BLOCK
    tl.store(slot + inside, tl.load(x + offsets, offsets < n))
    ccl.arrive(heap)
    sources = ccl.peer_pointers(heap, slot)
    ccl.await_arrivals(heap)
    total = tl.load(sources[0] + inside).to(tl.float32)
    for peer in tl.static_range(1, ccl.size(heap)):  # In one order, so that all ranks get the same bits.
        total += tl.load(sources[peer] + inside).to(tl.float32)
    tl.store(out + offsets, total, offsets < n)


def main() -> None:
    comm = anyccl.init("gpu", backend="direct")
    torch.cuda.set_device(int(comm.device.partition(":")[2]))
    heap = comm.heap(1 << 20)
    x = torch.full([10_000], comm.rank + 1.0, device="cuda")
    programs = triton.cdiv(len(x), 1024)
    slots = heap.zeros((programs, 2, 1024), x.dtype)
    all_reduce[(programs,)](heap, x, x, slots, len(x), BLOCK=1024)
    comm.wait()  # Raises if a rank has not arrived.
    print(f"rank {comm.rank}: the sums are {x.unique().tolist()}")


if __name__ == "__main__":
    main()
