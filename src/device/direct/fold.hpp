// Reduces one pack of each rank. The order is always that of the ranks, whatever the order in which data arrives, so
// that results are reproducible.
#pragma once

#include "anyccl/device/formats.hpp"
#include "device/direct/access.hpp"
#include "device/direct/batch.hpp"

namespace anyccl::device::direct {

template <class Format>
ANYCCL_DEVICE Pack encode(const Values<Format>& values) {
  return values.encoded();
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// The GPU rounds two values in one instruction. Its NaN is 7fff, the only result in which adding 1 sets the sign, and
// subtracting 3f from that gives the 7fc0 of docs/numerics.md.
ANYCCL_DEVICE Pack encode(const Values<BFloat16Format>& values) {
  Pack pack;
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values.at[2 * i + 1]), "f"(values.at[2 * i]));
    pack.words[i] = pair - (((pair + 0x00010001) & ~pair & 0x80008000) >> 15) * 0x3f;
  }
  return pack;
}
#endif

template <class Format, int Ranks>
ANYCCL_DEVICE Values<Format> add_up(const Packs<Ranks>& packs, int size) {
  Values<Format> sum(packs.of[0]);
  ANYCCL_UNROLL
  for (int rank = 1; rank < Ranks; ++rank) {
    if (rank < size) sum.combine(packs.of[rank], ANYCCL_SUM);
  }
  return sum;
}

// A kernel is built with one of the three reductions below. Each folds all `Unroll` entries of a batch, whether they
// exist or not. None is a function call, around which the compiler would have to move the packs to local memory.

// For sums of one format.
template <class Format>
struct Sum {
  template <unsigned Unroll, int Ranks>
  static ANYCCL_DEVICE void fold(const Arguments& call, Packs<Ranks>* packs, Pack* results) {
    ANYCCL_UNROLL
    for (unsigned u = 0; u < Unroll; ++u) results[u] = encode(add_up<Format>(packs[u], call.size));
  }
};

// For sums of float32, bfloat16 and float16, and for their averages if the number of ranks is a power of two.
// Multiplying by the reciprocal then gives the same bits as dividing.
struct CommonSum {
  template <unsigned Unroll, int Ranks>
  static ANYCCL_DEVICE void fold(const Arguments& call, Packs<Ranks>* packs, Pack* results) {
    with_common_format(call.dtype, [&](auto format) ANYCCL_INLINED {
      ANYCCL_UNROLL
      for (unsigned u = 0; u < Unroll; ++u) {
        auto sum = add_up<decltype(format)>(packs[u], call.size);
        if (call.op == ANYCCL_AVG) {
          ANYCCL_UNROLL
          for (float& value : sum.at) value = multiply(value, call.reciprocal_of_size);
        }
        results[u] = encode(sum);
      }
    });
  }
};

// For any type and operator. Its loops stay rolled, since the driver would take long to compile several copies of so
// much code. They move the packs down, which keeps them in registers as an index that changes would not.
struct AnyReduction {
  template <unsigned Unroll, int Ranks>
  static ANYCCL_DEVICE void fold(const Arguments& call, Packs<Ranks>* packs, Pack* results) {
    ANYCCL_KEEP_ROLLED
    for (unsigned left = Unroll; left > 0; --left) {
      const Pack result = fold_one(call, packs[0]);
      ANYCCL_UNROLL
      for (unsigned u = 1; u < Unroll; ++u) {
        packs[u - 1] = packs[u];
        results[u - 1] = results[u];
      }
      results[Unroll - 1] = result;
    }
  }

 private:
  template <int Ranks>
  static ANYCCL_DEVICE Pack fold_one(const Arguments& call, Packs<Ranks>& packs) {
    return with_format(call.dtype, [&](auto format) ANYCCL_INLINED {
      Values<decltype(format)> values(packs.of[0]);
      ANYCCL_KEEP_ROLLED
      for (int rank = 1; rank < Ranks && rank < call.size; ++rank) {
        ANYCCL_UNROLL
        for (int i = 1; i < Ranks; ++i) packs.of[i - 1] = packs.of[i];
        values.combine(packs.of[0], call.op);
      }
      return values.finish(call.op, call.size);
    });
  }
};

}  // namespace anyccl::device::direct
