// A variant is the way in which a kernel reads and writes the caller's buffers and reduces packs. All variants exchange
// the same messages, so each rank can choose the one that suits its own buffers.
//
// Loops over ranks have a constant length and are unrolled, because an index that is known only at run time would move
// the arguments and the packs from registers to local memory.
#pragma once

#include "anyccl/device/copy.hpp"
#include "anyccl/device/formats.hpp"
#include "device/direct/arguments.hpp"

#if defined(ANYCCL_ON_HOST)
#define ANYCCL_OUTLINED inline
#else
#define ANYCCL_OUTLINED __attribute__((device, noinline)) inline
#endif

namespace anyccl::device::direct {

// What a kernel writes in place of results that it has given up on. These bits are NaN in every floating-point format.
ANYCCL_DEVICE Pack nan_pack() { return {{~0U, ~0U, ~0U, ~0U}}; }

// The packs of each slice that a block is working on.
struct Range {
  uint64_t first;
  uint32_t count;
};

// The bytes of a buffer that one range of one slice covers.
struct Span {
  char* data;
  uint32_t bytes;
};

// Returns the span of `range` in the slice of rank `owner`, which starts `position` strides into `buffer`. The span is
// cut off at the end of the slice, and is empty for a null buffer.
ANYCCL_DEVICE Span span_of(const Arguments& call, const char* buffer, int owner, int position, Range range) {
  const uint64_t start = static_cast<uint64_t>(owner) * call.stride;
  const uint64_t left = start < call.extent ? call.extent - start : 0;
  const uint64_t length = left < call.slice_bytes ? left : call.slice_bytes;
  const uint64_t from = range.first * kPackBytes;
  const uint64_t to = from + uint64_t{range.count} * kPackBytes;
  const uint64_t bytes = buffer == nullptr || from >= length ? 0 : (to < length ? to : length) - from;
  const uint64_t address = reinterpret_cast<uintptr_t>(buffer) + static_cast<uint64_t>(position) * call.stride + from;
  return {reinterpret_cast<char*>(address), static_cast<uint32_t>(bytes)};
}

// The variant for buffers of whole, aligned packs, whose only reductions are sums and averages of float32, bfloat16 and
// float16. The default `Unroll` keeps about eight loads in flight for each thread.
template <int Ranks, unsigned Unroll = unsigned{kMostRanks / Ranks}>
struct Fast {
  static constexpr int kRanks = Ranks;
  static constexpr unsigned kUnroll = Unroll;

  static ANYCCL_DEVICE Pack load(Span span, uint32_t pack) {
    return pack * kPackBytes < span.bytes ? load_pack(span.data + pack * kPackBytes) : Pack{};
  }
  static ANYCCL_DEVICE void store(Span span, uint32_t pack, Pack value) {
    if (pack * kPackBytes < span.bytes) store_pack(span.data + pack * kPackBytes, value);
  }

  template <class Format>
  static ANYCCL_DEVICE Pack fold_as(const Arguments& call, const Pack* packs) {
    Values<Format> sum(packs[0]);
    ANYCCL_UNROLL
    for (int rank = 1; rank < Ranks; ++rank) {
      if (rank < call.size) sum.combine(packs[rank], ANYCCL_SUM);
    }
    return sum.finish(call.op, call.size);
  }
  static ANYCCL_DEVICE Pack fold(const Arguments& call, const Pack* packs) {
    return with_common_format(call.dtype,
                              [&](auto format) ANYCCL_INLINED { return fold_as<decltype(format)>(call, packs); });
  }
};

ANYCCL_OUTLINED Pack fold_any(const Pack* packs, int count, anyccl_dtype dtype, anyccl_op op) {
  return with_format(dtype, [&](auto format) ANYCCL_INLINED {
    Values<decltype(format)> values(packs[0]);
    ANYCCL_KEEP_ROLLED
    for (int rank = 1; rank < count; ++rank) values.combine(packs[rank], op);
    return values.finish(op, count);
  });
}

// The variant for any length, alignment, type and operator.
struct General {
  static constexpr int kRanks = kMostRanks;
  static constexpr unsigned kUnroll = 1;

  static ANYCCL_DEVICE Pack load(Span span, uint32_t pack) {
    const uint32_t at = pack * kPackBytes;
    return at < span.bytes ? load_part(span.data + at, span.bytes - at) : Pack{};
  }
  static ANYCCL_DEVICE void store(Span span, uint32_t pack, Pack value) {
    const uint32_t at = pack * kPackBytes;
    if (at < span.bytes) store_part(span.data + at, span.bytes - at, value);
  }
  static ANYCCL_DEVICE Pack fold(const Arguments& call, const Pack* packs) {
    Pack in_memory[kRanks];
    ANYCCL_UNROLL
    for (int rank = 0; rank < kRanks; ++rank) in_memory[rank] = packs[rank];
    return fold_any(in_memory, call.size, call.dtype, call.op);
  }
};

// The packs that one thread handles in one step. For each rank there are `Unroll` of them, a block's width apart.
template <int Ranks, unsigned Unroll>
struct Batch {
  ANYCCL_DEVICE Batch(uint32_t first_pack, uint32_t range_count) : first(first_pack), count(range_count) {}
  ANYCCL_DEVICE uint32_t index(unsigned u) const { return first + u * thread_count(); }
  ANYCCL_DEVICE bool has(unsigned u) const { return index(u) < count; }

  // Calls visit(u, rank) for the packs that exist.
  template <class Visitor>
  ANYCCL_DEVICE void for_each(int size, Visitor visit) const {
    ANYCCL_UNROLL
    for (unsigned u = 0; u < Unroll; ++u) {
      ANYCCL_UNROLL
      for (int rank = 0; rank < Ranks; ++rank) {
        if (rank < size && has(u)) visit(u, rank);
      }
    }
  }

  uint32_t first;
  uint32_t count;
  Pack packs[Unroll][unsigned{Ranks}] = {};
};

// Calls `work` with each of this thread's batches in a range, and stops early if it returns false.
template <class Variant, class Work>
ANYCCL_DEVICE bool for_each_batch(Range range, Work work) {
  for (uint32_t first = thread_index(); first < range.count; first += Variant::kUnroll * thread_count()) {
    Batch<Variant::kRanks, Variant::kUnroll> batch(first, range.count);
    if (!work(batch)) return false;
  }
  return true;
}

// Calls `work` with each of this block's ranges, and stops early if it returns false.
template <class Work>
ANYCCL_DEVICE bool for_each_range(const Arguments& call, Work work) {
  for (uint64_t first = uint64_t{block_index()} * call.chunk; first < call.packs;
       first += uint64_t{block_count()} * call.chunk) {
    const uint64_t left = call.packs - first;
    if (!work(Range{first, left < call.chunk ? static_cast<uint32_t>(left) : call.chunk})) return false;
  }
  return true;
}

}  // namespace anyccl::device::direct
