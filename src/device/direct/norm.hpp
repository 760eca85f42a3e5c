// Residual add, RMSNorm and the conversion to fp8. docs/numerics.md specifies each step and the order of the sums,
// which are the same on every platform.
#pragma once

#include "device/direct/fold.hpp"

namespace anyccl::device::direct {

// Returns the e4m3 codes of four values.
ANYCCL_DEVICE uint32_t to_fp8(const float* values) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pairs[2];
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[0]) : "f"(values[1]), "f"(values[0]));
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[1]) : "f"(values[3]), "f"(values[2]));
  return pairs[0] | uint32_t{pairs[1]} << 16;
#else
  uint32_t codes = 0;
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) codes |= Float8E4M3Format::encode(values[i]) << 8 * i;
  return codes;
#endif
}

// The shared memory in which a block normalises its rows. The squares are summed in a fixed number of lanes and then
// groups, so that the result does not depend on the number of threads.
template <unsigned Rows>
struct RowMemory {
  static constexpr unsigned kLanes = 512;
  static constexpr unsigned kGroups = 32;
  // The first pass keeps this many packs of each row, and of the weight. Later ones read the rest from memory again.
  static constexpr unsigned kCachedPacks = Rows == 1 ? 1024 : 2048 / Rows;
  static constexpr unsigned kCachedWeights = Rows == 1 ? 1024 : 0;

  Unit<kPackBytes> residual[Rows][kCachedPacks];
  Unit<kPackBytes> weight[kCachedWeights + 1];
  float lanes[Rows][kLanes];
  float groups[Rows][kGroups];
  float results[Rows];
};

// Normalises rows, up to `Rows` of them at a time. Taking several keeps more loads in flight, and shares the block's
// barriers between them. All threads of a block use it together.
//
// With `WholePacks`, every row of every buffer must be aligned, and be a whole number of packs long.
template <class Format, bool WholePacks, unsigned Rows>
class Normaliser {
 public:
  ANYCCL_DEVICE explicit Normaliser(const Norm& norm)
      : norm_(norm),
        memory_(block_memory<Memory>()),
        row_bytes_(norm.columns * Format::kBytes),
        row_packs_((row_bytes_ + kPackBytes - 1) / kPackBytes),
        static_scale_(norm.quantized != nullptr && norm.scales_each_row == 0 ? *norm.scales : 1) {}

  ANYCCL_DEVICE uint64_t row_packs() const { return row_packs_; }

  // Normalises `rows` rows from `first` on. reduced(pack, sums) must give that pack of each row's all-reduced input.
  template <class Source>
  ANYCCL_DEVICE void run(uint64_t first, unsigned rows, Source reduced) {
    first_ = first;
    rows_ = rows;
    float factors[Rows] = {};
    add_residual(reduced);
    reduce_lanes(
        factors, [](float a, float b) ANYCCL_INLINED { return add(a, b); },
        [&](float squares, unsigned /*row*/) ANYCCL_INLINED {
          return divide(1.0F, square_root(add(divide(squares, static_cast<float>(norm_.columns)), norm_.epsilon)));
        });
    float reciprocals[Rows];
    ANYCCL_UNROLL
    for (float& reciprocal : reciprocals) reciprocal = divide(1.0F, static_scale_);
    if (norm_.quantized != nullptr && norm_.scales_each_row != 0) find_scales(factors, reciprocals);
    for_each_lane([&](unsigned lane) ANYCCL_INLINED {
      for_each_result(lane, factors, [&](unsigned row, uint64_t pack, const Pack& result) ANYCCL_INLINED {
        if (norm_.out != nullptr) store(norm_.out + (first_ + row) * row_bytes_, pack, result);
        if (norm_.quantized != nullptr) store_quantized(row, pack, result, reciprocals[row]);
      });
    });
  }

 private:
  using Memory = RowMemory<Rows>;
  static constexpr unsigned kLanes = Memory::kLanes;
  static constexpr unsigned kGroups = Memory::kGroups;
  static constexpr unsigned kCachedPacks = Memory::kCachedPacks;
  static constexpr unsigned kCachedWeights = Memory::kCachedWeights;
  static constexpr unsigned kValues = Values<Format>::kCount;

  template <class Visitor>
  ANYCCL_DEVICE void for_each_row(Visitor visit) const {
    ANYCCL_UNROLL
    for (unsigned row = 0; row < Rows; ++row) {
      if (row == 0 || row < rows_) visit(row);
    }
  }

  // A thread has the same lanes in every pass, so it reads back only what it has written itself.
  template <class Visitor>
  static ANYCCL_DEVICE void for_each_lane(Visitor visit) {
    ANYCCL_KEEP_ROLLED
    for (unsigned lane = thread_index(); lane < kLanes; lane += thread_count()) visit(lane);
  }

  ANYCCL_DEVICE Pack load(const char* row, uint64_t pack) const {
    const uint64_t at = pack * kPackBytes;
    return WholePacks ? load_pack(row + at) : load_part(row + at, row_bytes_ - at);
  }
  ANYCCL_DEVICE void store(char* row, uint64_t pack, const Pack& value) const {
    const uint64_t at = pack * kPackBytes;
    WholePacks ? store_pack(row + at, value) : store_part(row + at, row_bytes_ - at, value);
  }
  ANYCCL_DEVICE char* residual_of(unsigned row) const { return norm_.residual + (first_ + row) * row_bytes_; }

  // The first pass, which leaves each lane's sum of squares in the block's memory. It starts its own loads before it
  // asks for the sums, which may have to wait for other ranks.
  template <class Source>
  ANYCCL_DEVICE void add_residual(Source reduced) {
    for_each_lane([&](unsigned lane) ANYCCL_INLINED {
      float squares[Rows] = {};
      ANYCCL_KEEP_ROLLED
      for (uint64_t pack = lane; pack < row_packs_; pack += kLanes) {
        Pack before[Rows] = {};
        for_each_row([&](unsigned row) ANYCCL_INLINED { before[row] = load(residual_of(row), pack); });
        const bool caches_weight = pack + 1 <= kCachedWeights;
        const Pack weight = caches_weight ? load(norm_.weight, pack) : Pack{};
        Pack sums[Rows] = {};
        reduced(pack, sums);
        if (caches_weight) memory_.weight[pack] = bits_as<Unit<kPackBytes>>(weight);
        for_each_row([&](unsigned row) ANYCCL_INLINED {
          Values<Format> sum(sums[row]);
          sum.combine(before[row], ANYCCL_SUM);
          const Pack after = encode(sum);
          store(residual_of(row), pack, after);
          if (pack < kCachedPacks) memory_.residual[row][pack] = bits_as<Unit<kPackBytes>>(after);
          const Values<Format> rounded(after);
          ANYCCL_UNROLL
          for (const float value : rounded.at) squares[row] = add(squares[row], multiply(value, value));
        });
      }
      for_each_row([&](unsigned row) ANYCCL_INLINED { memory_.lanes[row][lane] = squares[row]; });
    });
  }

  // Combines the lanes of each row, and gives every thread what `finish` makes of the outcome.
  template <class Combine, class Finish>
  ANYCCL_DEVICE void reduce_lanes(float* results, Combine combine, Finish finish) {
    sync_block();
    ANYCCL_KEEP_ROLLED
    for (unsigned index = thread_index(); index < rows_ * kGroups; index += thread_count()) {
      const unsigned row = index / kGroups;
      const unsigned group = index % kGroups;
      float value = 0;
      ANYCCL_UNROLL
      for (unsigned i = 0; i < kLanes / kGroups; ++i) value = combine(value, memory_.lanes[row][group + i * kGroups]);
      memory_.groups[row][group] = value;
    }
    sync_block();
    ANYCCL_KEEP_ROLLED
    for (unsigned row = thread_index(); row < rows_; row += thread_count()) {
      float value = 0;
      ANYCCL_UNROLL
      for (const float group : memory_.groups[row]) value = combine(value, group);
      memory_.results[row] = finish(value, row);
    }
    sync_block();
    for_each_row([&](unsigned row) ANYCCL_INLINED { results[row] = memory_.results[row]; });
  }

  // Calls visit(row, pack, result) with the normalised packs of a lane.
  template <class Visitor>
  ANYCCL_DEVICE void for_each_result(unsigned lane, const float* factors, Visitor visit) const {
    ANYCCL_KEEP_ROLLED
    for (uint64_t pack = lane; pack < row_packs_; pack += kLanes) {
      const Values<Format> weights(pack + 1 <= kCachedWeights ? bits_as<Pack>(memory_.weight[pack])
                                                              : load(norm_.weight, pack));
      Pack packs[Rows] = {};
      for_each_row([&](unsigned row) ANYCCL_INLINED {
        packs[row] = pack < kCachedPacks ? bits_as<Pack>(memory_.residual[row][pack]) : load(residual_of(row), pack);
      });
      for_each_row([&](unsigned row) ANYCCL_INLINED {
        Values<Format> values(packs[row]);
        ANYCCL_UNROLL
        for (unsigned i = 0; i < kValues; ++i)
          values.at[i] = multiply(multiply(values.at[i], factors[row]), weights.at[i]);
        visit(row, pack, encode(values));
      });
    }
  }

  // Magnitudes sort as their bits do, with NaN above all others.
  static ANYCCL_DEVICE float larger_magnitude(float a, float b) {
    const uint32_t magnitude = bits_as<uint32_t>(b) & 0x7fffffff;
    return bits_as<float>(bits_as<uint32_t>(a) > magnitude ? bits_as<uint32_t>(a) : magnitude);
  }

  // Stores each row's scale, and gives its reciprocal.
  ANYCCL_DEVICE void find_scales(const float* factors, float* reciprocals) {
    constexpr float kLargestFp8 = 448;
    constexpr float kSmallestScale = 1 / (kLargestFp8 * 512);
    for_each_lane([&](unsigned lane) ANYCCL_INLINED {
      float largest[Rows] = {};
      for_each_result(lane, factors, [&](unsigned row, uint64_t pack, const Pack& result) ANYCCL_INLINED {
        const Values<Format> values(result);
        ANYCCL_UNROLL
        for (unsigned i = 0; i < kValues; ++i) {
          if (WholePacks || pack * kValues + i < norm_.columns)
            largest[row] = larger_magnitude(largest[row], values.at[i]);
        }
      });
      for_each_row([&](unsigned row) ANYCCL_INLINED { memory_.lanes[row][lane] = largest[row]; });
    });
    reduce_lanes(
        reciprocals, [](float a, float b) ANYCCL_INLINED { return larger_magnitude(a, b); },
        [&](float largest, unsigned row) ANYCCL_INLINED {
          const float scale = larger_magnitude(kSmallestScale, divide(largest, kLargestFp8));
          norm_.scales[first_ + row] = bits_as<float>(Float32Format::encode(scale));
          return divide(1.0F, scale);
        });
  }

  ANYCCL_DEVICE void store_quantized(unsigned row, uint64_t pack, const Pack& result, float reciprocal) const {
    Values<Format> values(result);
    ANYCCL_UNROLL
    for (float& value : values.at) value = multiply(value, reciprocal);
    Unit<kValues> codes;
    ANYCCL_UNROLL
    for (unsigned i = 0; i < kValues / 4; ++i) codes.words[i] = to_fp8(values.at + 4 * i);
    char* const at = norm_.quantized + (first_ + row) * norm_.columns + pack * kValues;
    if constexpr (WholePacks) {
      using Word __attribute__((may_alias)) = decltype(as_integer(codes));
      *reinterpret_cast<Word*>(at) = as_integer(codes);
    } else {
      const uint64_t left = norm_.columns - pack * kValues;
      store_part(at, left < kValues ? left : kValues, {{codes.words[0], codes.words[kValues / 4 - 1], 0, 0}});
    }
  }

  static ANYCCL_DEVICE uint32_t as_integer(Unit<4> unit) { return unit.words[0]; }
  static ANYCCL_DEVICE uint64_t as_integer(Unit<8> unit) { return bits_as<uint64_t>(unit); }

  const Norm& norm_;
  Memory& memory_;
  uint64_t row_bytes_;
  uint64_t row_packs_;
  float static_scale_;
  uint64_t first_ = 0;
  unsigned rows_ = 0;
};

// The norm as a step of its own, for when an all-reduce has already left its result in `sums`.
template <bool WholePacks>
ANYCCL_DEVICE void normalise_rows(const Norm& norm, const char* sums, anyccl_dtype dtype) {
  with_common_format(dtype, [&](auto format) ANYCCL_INLINED {
    Normaliser<decltype(format), WholePacks, 1> normaliser(norm);
    const uint64_t bytes = norm.columns * decltype(format)::kBytes;
    for (uint64_t row = block_index(); row < norm.rows; row += block_count()) {
      normaliser.run(row, 1, [&](uint64_t pack, Pack* sum) ANYCCL_INLINED {
        const char* const at = sums + row * bytes + pack * kPackBytes;
        *sum = WholePacks ? load_pack(at) : load_part(at, bytes - pack * kPackBytes);
      });
    }
  });
}

}  // namespace anyccl::device::direct
