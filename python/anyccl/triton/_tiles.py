"""The parts of the primitives that are easiest to write in Triton's own language."""

import triton
import triton.language as tl


@triton.jit
def program_number():
    return tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))


@triton.jit
def aligned_like(address, local):
    """Returns `address` as a pointer with the type and alignment of `local`.

    Triton forgets a pointer's alignment in a cast but keeps it in a sum, so the address is expressed as an offset from
    `local`. That offset is aligned, because heaps lie a multiple of 256 bytes apart.
    """
    WIDTH: tl.constexpr = (local.dtype.element_ty.primitive_bitwidth + 7) // 8
    return local + tl.multiple_of((address.to(tl.int64) - local.to(tl.int64)) // WIDTH, 16)


@triton.jit
def from_first_thread(value, THREADS: tl.constexpr):
    """Gives all threads the first thread's value.

    The tile has exactly one element for each thread, so that no two threads hold the same one. The sum is Triton's own,
    so that Triton reserves the shared memory that it needs.
    """
    return tl.sum(tl.where(tl.arange(0, THREADS) == 0, value, 0))


@triton.jit
def words_of(pointer, count, BLOCK: tl.constexpr):
    """Returns the address of each 4-byte word of a tile, and how many of its bytes lie within `count` elements."""
    PER_WORD: tl.constexpr = 32 // pointer.dtype.element_ty.primitive_bitwidth
    first = tl.arange(0, BLOCK // PER_WORD) * PER_WORD
    return pointer + first, tl.minimum(tl.maximum(count - first, 0), PER_WORD) * (4 // PER_WORD)


@triton.jit
def pack(values):
    if values.dtype.primitive_bitwidth == 32:
        words = values.to(tl.uint32, bitcast=True)
    else:
        low, high = values.to(tl.uint16, bitcast=True).to(tl.uint32).reshape(values.numel // 2, 2).split()
        words = low | high << 16
    return words


@triton.jit
def unpack(words, dtype: tl.constexpr):
    if dtype.primitive_bitwidth == 32:
        bits = words
    else:
        bits = tl.interleave(words.to(tl.uint16), (words >> 16).to(tl.uint16))
    return bits.to(dtype, bitcast=True)
