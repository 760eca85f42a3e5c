"""The parts of the primitives that Triton's own language says best."""

import triton
import triton.language as tl


@triton.jit
def program_number():
    return tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))


@triton.jit
def aligned_like(address, local):
    """Triton loses alignment in a cast, but keeps it in a sum. Heaps lie at multiples of 256 bytes from each other."""
    WIDTH: tl.constexpr = (local.dtype.element_ty.primitive_bitwidth + 7) // 8
    return local + tl.multiple_of((address.to(tl.int64) - local.to(tl.int64)) // WIDTH, 16)


@triton.jit
def from_first_thread(value, THREADS: tl.constexpr):
    """With an element for each thread none is held twice, and Triton counts the shared memory that the sum takes."""
    return tl.sum(tl.where(tl.arange(0, THREADS) == 0, value, 0))


@triton.jit
def words_of(pointer, count, BLOCK: tl.constexpr):
    """The address of each 4 bytes of a tile, and how many of them lie within `count` elements."""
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
