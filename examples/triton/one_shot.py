"""An all-reduce in which each rank reads all others: anyccl run -n 4 -- python one_shot.py"""

import torch
import triton
import triton.language as tl

import anyccl
import anyccl.triton as ccl


@ccl.jit
def all_reduce(heap, x, out, n, BLOCK: tl.constexpr, ALTERNATES: tl.constexpr = False):
    """`x` lies in the heap, and an earlier kernel has written it.

    Set ALTERNATES if `x` stays unchanged until after the next launch, as it does when launches alternate between two
    buffers. That saves the second barrier.
    """
    sources = ccl.peer_pointers(heap, x)
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ccl.await_earlier_kernels(heap)  # This makes it safe to launch the kernel with launch_pdl=True.
    if ccl.barrier(heap, order="relaxed"):
        total = tl.load(sources[0] + offsets, offsets < n).to(tl.float32)
        for peer in tl.static_range(1, ccl.size(heap)):  # All ranks add in this order, and so get the same bits.
            total += tl.load(sources[peer] + offsets, offsets < n).to(tl.float32)
        tl.store(out + offsets, total, offsets < n)
        if not ALTERNATES:  # Otherwise the next launch's barrier shows that all ranks have finished reading.
            ccl.barrier(heap, order="relaxed")


def main() -> None:
    comm = anyccl.init("gpu", backend="direct")
    torch.cuda.set_device(int(comm.device.partition(":")[2]))
    heap = comm.heap(1 << 20)
    x = heap.zeros(10_000, torch.float32).fill_(comm.rank + 1)
    out = torch.empty_like(x)
    all_reduce[(triton.cdiv(len(x), 1024),)](heap, x, out, len(x), BLOCK=1024)
    comm.wait()  # This raises if a rank missed a barrier's deadline.
    print(f"rank {comm.rank}: the sums are {out.unique().tolist()}")


if __name__ == "__main__":
    main()
