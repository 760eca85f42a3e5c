// Residual add and RMSNorm. docs/numerics.md specifies the order of the sums, which is the same on every platform.
#pragma once

#include "device/direct/variants.hpp"

namespace anyccl::device::direct {

// The shared memory in which a block normalises one row. The squares are summed in a fixed number of lanes and then
// groups, so that the result does not depend on the number of threads.
struct RowMemory {
  static constexpr unsigned kLanes = 512;
  static constexpr unsigned kGroups = 32;
  // The first pass keeps this many packs of a row here. The second pass reads the rest from global memory again.
  static constexpr unsigned kCachedPacks = 1024;

  Unit<kPackBytes> residual[kCachedPacks];
  Unit<kPackBytes> weight[kCachedPacks];
  float lanes[kLanes];
  float groups[kGroups];
};

// All threads of a block call this for one row. `reduced(pack)` returns that pack of the row's all-reduced input.
template <class Format, bool WholePacks, class Source>
ANYCCL_DEVICE void normalise_row(const Norm& norm, uint64_t row, char* out, Source reduced) {
  auto& memory = block_memory<RowMemory>();
  const uint64_t bytes = norm.columns * Format::kBytes;
  const uint64_t packs = (bytes + kPackBytes - 1) / kPackBytes;
  char* const residual = norm.residual + row * bytes;
  const auto load = [&](const char* start, uint64_t at) ANYCCL_INLINED {
    return WholePacks ? load_pack(start + at) : load_part(start + at, bytes - at);
  };
  const auto store = [&](char* start, uint64_t at, Pack value) ANYCCL_INLINED {
    return WholePacks ? store_pack(start + at, value) : store_part(start + at, bytes - at, value);
  };

  ANYCCL_KEEP_ROLLED
  for (unsigned lane = thread_index(); lane < RowMemory::kLanes; lane += thread_count()) {
    float squares = 0;
    ANYCCL_KEEP_ROLLED
    for (uint64_t pack = lane; pack < packs; pack += RowMemory::kLanes) {
      const uint64_t at = pack * kPackBytes;
      const Pack before = load(residual, at);
      const Pack weight = pack < RowMemory::kCachedPacks ? load(norm.weight, at) : Pack{};
      Values<Format> sum(reduced(pack));
      sum.combine(before, ANYCCL_SUM);
      const Pack after = sum.encoded();
      store(residual, at, after);
      if (pack < RowMemory::kCachedPacks) {
        memory.residual[pack] = bits_as<Unit<kPackBytes>>(after);
        memory.weight[pack] = bits_as<Unit<kPackBytes>>(weight);
      }
      const Values<Format> rounded(after);
      ANYCCL_UNROLL
      for (const float value : rounded.at) squares = add(squares, multiply(value, value));
    }
    memory.lanes[lane] = squares;
  }
  sync_block();
  ANYCCL_KEEP_ROLLED
  for (unsigned group = thread_index(); group < RowMemory::kGroups; group += thread_count()) {
    float squares = 0;
    ANYCCL_UNROLL
    for (unsigned i = 0; i < RowMemory::kLanes / RowMemory::kGroups; ++i)
      squares = add(squares, memory.lanes[group + i * RowMemory::kGroups]);
    memory.groups[group] = squares;
  }
  sync_block();
  float squares = 0;
  ANYCCL_UNROLL
  for (const float group : memory.groups) squares = add(squares, group);
  const float scale = divide(1.0F, square_root(add(divide(squares, static_cast<float>(norm.columns)), norm.epsilon)));

  // Each thread handles the same packs as in the first pass, so it reads only what it wrote itself.
  ANYCCL_KEEP_ROLLED
  for (unsigned lane = thread_index(); lane < RowMemory::kLanes; lane += thread_count()) {
    ANYCCL_KEEP_ROLLED
    for (uint64_t pack = lane; pack < packs; pack += RowMemory::kLanes) {
      const uint64_t at = pack * kPackBytes;
      const bool cached = pack < RowMemory::kCachedPacks;
      Values<Format> values(cached ? bits_as<Pack>(memory.residual[pack]) : load(residual, at));
      const Values<Format> weights(cached ? bits_as<Pack>(memory.weight[pack]) : load(norm.weight, at));
      ANYCCL_UNROLL
      for (unsigned i = 0; i < Values<Format>::kCount; ++i)
        values.at[i] = multiply(multiply(values.at[i], scale), weights.at[i]);
      store(out + row * bytes, at, values.encoded());
    }
  }
}

// The norm as a step of its own, for when an all-reduce has already left its result in `out`.
template <bool WholePacks>
ANYCCL_DEVICE void normalise_rows(const Norm& norm, char* out, anyccl_dtype dtype) {
  with_common_format(dtype, [&](auto format) ANYCCL_INLINED {
    using Format = decltype(format);
    const uint64_t bytes = norm.columns * Format::kBytes;
    for (uint64_t row = block_index(); row < norm.rows; row += block_count()) {
      normalise_row<Format, WholePacks>(norm, row, out, [&](uint64_t pack) ANYCCL_INLINED {
        const char* const at = out + row * bytes + pack * kPackBytes;
        return WholePacks ? load_pack(at) : load_part(at, bytes - pack * kPackBytes);
      });
    }
  });
}

}  // namespace anyccl::device::direct
