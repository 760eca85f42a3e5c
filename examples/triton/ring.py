"""Each rank streams data to the next through a small queue: anyccl run -n 4 -- python ring.py

It uses no peer pointers, so it works over the network too.
"""

import torch
import triton.language as tl

import anyccl
import anyccl.triton as ccl

PROGRAMS, SLOTS, BLOCK = 4, 2, 1024


@ccl.jit
def pass_on(heap, x, queues, out, n, SLOTS: tl.constexpr, BLOCK: tl.constexpr):
    """`out` gets the squares of the previous rank's `x`. Each program has a queue and two signals of its own."""
    following = (ccl.rank(heap) + 1) % ccl.size(heap)
    previous = (ccl.rank(heap) + ccl.size(heap) - 1) % ccl.size(heap)
    queue = queues + tl.program_id(0) * SLOTS * BLOCK
    produced = 2 * tl.program_id(0)
    consumed = produced + 1
    ccl.reset_signal(heap, produced)
    ccl.reset_signal(heap, consumed)
    ccl.barrier(heap)

    step = 0
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        slot = queue + step % SLOTS * BLOCK
        step += 1
        ccl.wait(heap, consumed, ">=", max(step - SLOTS, 0), sender=following)
        ccl.put_signal(heap, slot, x + start, min(BLOCK, n - start), following, produced, step)

        ccl.wait(heap, produced, ">=", step, sender=previous)
        offsets = tl.arange(0, BLOCK)
        values = tl.load(slot + offsets)
        tl.store(out + start + offsets, values * values, start + offsets < n)
        ccl.signal(heap, previous, consumed, step)
    # Wait for the last signal too. If it came after the next launch had reset the signals, it would be counted there.
    ccl.wait(heap, consumed, "==", step, sender=following)


def main() -> None:
    comm = anyccl.init("gpu", backend="direct")
    torch.cuda.set_device(int(comm.device.partition(":")[2]))
    heap = comm.heap(1 << 20)
    x = heap.zeros(50_000, torch.float32).fill_(comm.rank + 1)
    queues = heap.zeros((PROGRAMS, SLOTS, BLOCK), torch.float32)
    out = torch.empty_like(x)
    pass_on[(PROGRAMS,)](heap, x, queues, out, len(x), SLOTS, BLOCK)
    comm.wait()
    print(f"rank {comm.rank}: got {out.unique().tolist()}")


if __name__ == "__main__":
    main()
