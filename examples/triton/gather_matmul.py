"""all_gather(a) @ b in one kernel, which multiplies each rank's rows as soon as they have arrived.

anyccl run -n 4 -- python gather_matmul.py
"""

import torch
import triton.language as tl

import anyccl
import anyccl.triton as ccl

PROGRAMS = 16


@ccl.jit
def gather_matmul(heap, a, gathered, b, c, M, N, K, TILE: tl.constexpr):
    """`a` is M x K on each rank, and M, N and K are multiples of TILE.

    The signals count up from launch to launch, so no other kernel or size of grid may use this heap.
    """
    me, program, programs = ccl.rank(heap), tl.program_id(0), tl.num_programs(0)
    ccl.barrier(heap, order="relaxed")  # After it, the peers' previous launches have finished reading `gathered`.
    pieces_so_far = ccl.barriers_passed(heap) * programs
    piece = tl.cdiv(M, programs) * K
    start = min(program * piece, M * K)

    for step in range(ccl.size(heap)):
        # Send the rows that a peer needs in the next step, and multiply those that arrived during the previous one.
        if step + 1 < ccl.size(heap):
            to = gathered + me * M * K + start
            peer = (me + step + 1) % ccl.size(heap)
            ccl.put_signal(heap, to, a + start, min(piece, M * K - start), peer, me, 1, "add")
        owner = (me + ccl.size(heap) - step) % ccl.size(heap)
        rows = a
        if step > 0:
            ccl.wait(heap, owner, ">=", pieces_so_far, sender=owner)
            rows = gathered + owner * M * K
        for tile in range(program, M // TILE * (N // TILE), programs):
            i = tile // (N // TILE) * TILE + tl.arange(0, TILE)[:, None]
            j = tile % (N // TILE) * TILE + tl.arange(0, TILE)[None, :]
            total = tl.zeros((TILE, TILE), tl.float32)
            for first in range(0, K, TILE):
                k = first + tl.arange(0, TILE)
                total = tl.dot(tl.load(rows + i * K + k[None, :]), tl.load(b + k[:, None] * N + j), total)
            tl.store(c + (owner * M + i) * N + j, total)


def main() -> None:
    comm = anyccl.init("gpu", backend="direct")
    torch.cuda.set_device(int(comm.device.partition(":")[2]))
    m, n, k = 256, 512, 1024
    heap = comm.heap((comm.size + 1) * m * k * 2)
    a = heap.zeros((m, k), torch.float16).normal_()
    gathered = heap.zeros((comm.size * m, k), torch.float16)
    b = a.new_empty(k, n).normal_()
    c = a.new_empty(comm.size * m, n)
    gather_matmul[(PROGRAMS,)](heap, a, gathered, b, c, m, n, k, TILE=64)
    comm.wait()
    torch.testing.assert_close(c.float(), comm.all_gather(a).float() @ b.float(), rtol=1e-2, atol=1e-1)
    print(f"rank {comm.rank}: the product matches PyTorch's")


if __name__ == "__main__":
    main()
