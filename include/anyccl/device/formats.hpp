// Reductions of 16-byte packs, which give exactly the results that docs/numerics.md specifies.
//
// Each element type has a "format": a struct with the element's width (kBytes), the type in which it is accumulated
// (Value), and the functions `decode` and `encode` that convert between the two.
#ifndef ANYCCL_DEVICE_FORMATS_HPP_
#define ANYCCL_DEVICE_FORMATS_HPP_

#include "anyccl/anyccl.h"
#include "anyccl/device/platform.hpp"

namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {

template <class To, class From>
ANYCCL_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#if defined(__NVCC__)
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}

// Comparisons work on the bit patterns, so that no compiler flag can assume that there is no NaN, or flush a subnormal.
template <class Real, class Bits, Bits Infinity>
struct FloatArithmetic {
  using Value = Real;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

  static ANYCCL_DEVICE bool is_nan(Real value) { return (bits_as<Bits>(value) & ~kSign) > Infinity; }
  // Returns an integer that sorts as the value does, with -0 below +0.
  static ANYCCL_DEVICE Bits order_of(Real value) {
    const auto bits = bits_as<Bits>(value);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }

  static ANYCCL_DEVICE Real combine(Real a, Real b, anyccl_op op) {
    if (op == ANYCCL_SUM) return add(a, b);
    if (op == ANYCCL_PROD) return multiply(a, b);
    const bool first_wins = (order_of(a) < order_of(b)) == (op == ANYCCL_MIN);
    return is_nan(a) || (first_wins && !is_nan(b)) ? a : b;
  }
  static ANYCCL_DEVICE Real average(Real sum, int count) { return divide(sum, static_cast<Real>(count)); }
};
using SingleArithmetic = FloatArithmetic<float, uint32_t, 0x7f800000>;

struct Float32Format : SingleArithmetic {
  static constexpr unsigned kBytes = 4;
  static ANYCCL_DEVICE float decode(uint64_t code) { return bits_as<float>(static_cast<uint32_t>(code)); }
  static ANYCCL_DEVICE uint32_t encode(float value) { return is_nan(value) ? 0x7fc00000 : bits_as<uint32_t>(value); }
};

struct Float64Format : FloatArithmetic<double, uint64_t, 0x7ff0000000000000> {
  static constexpr unsigned kBytes = 8;
  static ANYCCL_DEVICE double decode(uint64_t code) { return bits_as<double>(code); }
  static ANYCCL_DEVICE uint64_t encode(double value) {
    return is_nan(value) ? 0x7ff8000000000000 : bits_as<uint64_t>(value);
  }
};

struct BFloat16Format : SingleArithmetic {
  static constexpr unsigned kBytes = 2;
  static ANYCCL_DEVICE float decode(uint64_t code) { return bits_as<float>(static_cast<uint32_t>(code) << 16); }
  static ANYCCL_DEVICE uint32_t encode(float value) {
    const auto bits = bits_as<uint32_t>(value);
    return is_nan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// A floating-point format whose exponent is narrower than float32's. The last four parameters are bit patterns without
// a sign: the largest finite value, and the encodings of a finite value that overflows, of infinity, and of NaN.
template <unsigned Bytes, unsigned MantissaBits, uint32_t Largest, uint32_t Overflow, uint32_t Infinite, uint32_t Nan>
struct SmallFloatFormat : SingleArithmetic {
  static constexpr unsigned kBytes = Bytes;
  static constexpr unsigned kSignBit = 8 * Bytes - 1;
  static constexpr unsigned kDropped = 23 - MantissaBits;
  static constexpr uint32_t kRebias = (128 - (1U << (kSignBit - MantissaBits - 1))) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1 << 23);
  // Adding this power of two leaves a subnormal's code, rounded to nearest even, in the low bits of the sum.
  static constexpr uint32_t kSubnormalMagic = kSmallestNormal + (kDropped << 23);

  static ANYCCL_DEVICE float decode(uint64_t code) {
    const auto magnitude = static_cast<uint32_t>(code) & ((1U << kSignBit) - 1);
    uint32_t bits = (magnitude << kDropped) + kRebias;
    if (magnitude < 1U << MantissaBits)
      bits = bits_as<uint32_t>(add(bits_as<float>(magnitude + kSubnormalMagic), -bits_as<float>(kSubnormalMagic)));
    if (magnitude > Largest) bits = magnitude << kDropped | 0x7f800000;
    return bits_as<float>(bits | static_cast<uint32_t>(code) >> kSignBit << 31);
  }

  static ANYCCL_DEVICE uint32_t encode(float value) {
    const uint32_t bits = bits_as<uint32_t>(value) & 0x7fffffff;
    uint32_t code = (bits - kRebias + ((1U << (kDropped - 1)) - 1) + (bits >> kDropped & 1)) >> kDropped;
    if (bits < kSmallestNormal)
      code = bits_as<uint32_t>(add(bits_as<float>(bits), bits_as<float>(kSubnormalMagic))) - kSubnormalMagic;
    if (code > Largest) code = bits == 0x7f800000 ? Infinite : Overflow;
    return is_nan(value) ? Nan : code | bits_as<uint32_t>(value) >> 31 << kSignBit;
  }
};
using Float8E4M3Format = SmallFloatFormat<1, 3, 0x7e, 0x7e, 0x7e, 0x7f>;
using Float8E5M2Format = SmallFloatFormat<1, 2, 0x7b, 0x7b, 0x7c, 0x7f>;

#if defined(ANYCCL_HAS_HALF)
struct Float16Format : SingleArithmetic {
  static constexpr unsigned kBytes = 2;
  static ANYCCL_DEVICE float decode(uint64_t code) { return from_half(static_cast<uint16_t>(code)); }
  static ANYCCL_DEVICE uint32_t encode(float value) { return is_nan(value) ? 0x7e00U : to_half(value); }
};
#else
using Float16Format = SmallFloatFormat<2, 10, 0x7bff, 0x7c00, 0x7c00, 0x7e00>;
#endif

// Sums and products wrap around. They are computed on unsigned integers, because signed overflow is undefined.
template <class Integer, class Unsigned>
struct IntegerFormat {
  using Value = Integer;
  static constexpr unsigned kBytes = sizeof(Integer);
  static ANYCCL_DEVICE Integer decode(uint64_t code) { return static_cast<Integer>(code); }
  static ANYCCL_DEVICE uint64_t encode(Integer value) { return static_cast<Unsigned>(value); }

  static ANYCCL_DEVICE Integer combine(Integer a, Integer b, anyccl_op op) {
    if (op == ANYCCL_SUM) return decode(encode(a) + encode(b));
    if (op == ANYCCL_PROD) return decode(encode(a) * encode(b));
    return (a < b) == (op == ANYCCL_MIN) ? a : b;
  }
  static ANYCCL_DEVICE Integer average(Integer sum, int count) {
    return static_cast<Integer>(sum / static_cast<decltype(sum + 0)>(count));
  }
};

// The elements of a pack, decoded.
template <class Format>
struct Values {
  static constexpr unsigned kCount = kPackBytes / Format::kBytes;
  typename Format::Value at[kCount];

  ANYCCL_DEVICE explicit Values(const Pack& pack) {
    ANYCCL_UNROLL
    for (unsigned i = 0; i < kCount; ++i) {
      const unsigned byte = i * Format::kBytes;
      if constexpr (Format::kBytes == 8) {
        at[i] = Format::decode(pack.words[byte / 4] | static_cast<uint64_t>(pack.words[byte / 4 + 1]) << 32);
      } else {
        at[i] = Format::decode(pack.words[byte / 4] >> (byte % 4 * 8) & 0xffffffffU >> (32 - 8 * Format::kBytes));
      }
    }
  }

  ANYCCL_DEVICE void combine(const Pack& pack, anyccl_op op) {
    const Values next(pack);
    // If `op` is not a constant, this branches once for the whole pack instead of once for each element.
    if (op == ANYCCL_SUM || op == ANYCCL_AVG) {
      combine_each(next, ANYCCL_SUM);
    } else if (op == ANYCCL_PROD) {
      combine_each(next, ANYCCL_PROD);
    } else {
      combine_each(next, op == ANYCCL_MIN ? ANYCCL_MIN : ANYCCL_MAX);
    }
  }
  ANYCCL_DEVICE void combine_each(const Values& next, anyccl_op op) {
    ANYCCL_UNROLL
    for (unsigned i = 0; i < kCount; ++i) at[i] = Format::combine(at[i], next.at[i], op);
  }

  // Returns the encoded result after `count` packs have been combined. An average is divided by `count` here.
  ANYCCL_DEVICE Pack finish(anyccl_op op, int count) {
    if (op == ANYCCL_AVG) {
      ANYCCL_UNROLL
      for (unsigned i = 0; i < kCount; ++i) at[i] = Format::average(at[i], count);
    }
    return encoded();
  }

  ANYCCL_DEVICE Pack encoded() const {
    Pack pack = {};
    ANYCCL_UNROLL
    for (unsigned i = 0; i < kCount; ++i) {
      const unsigned byte = i * Format::kBytes;
      const uint64_t code = Format::encode(at[i]);
      pack.words[byte / 4] |= static_cast<uint32_t>(code) << (byte % 4 * 8);
      if constexpr (Format::kBytes == 8) pack.words[byte / 4 + 1] = static_cast<uint32_t>(code >> 32);
    }
    return pack;
  }
};

// These two call `action` with the format of `dtype`. The first knows only float32, bfloat16 and float16.
template <class Action>
ANYCCL_DEVICE auto with_common_format(anyccl_dtype dtype, Action action) {
  if (dtype == ANYCCL_F32) return action(Float32Format{});
  if (dtype == ANYCCL_BF16) return action(BFloat16Format{});
  return action(Float16Format{});
}

template <class Action>
ANYCCL_DEVICE auto with_format(anyccl_dtype dtype, Action action) {
  switch (dtype) {
    case ANYCCL_I8:
      return action(IntegerFormat<int8_t, uint8_t>{});
    case ANYCCL_U8:
      return action(IntegerFormat<uint8_t, uint8_t>{});
    case ANYCCL_I32:
      return action(IntegerFormat<int32_t, uint32_t>{});
    case ANYCCL_U32:
      return action(IntegerFormat<uint32_t, uint32_t>{});
    case ANYCCL_I64:
      return action(IntegerFormat<int64_t, uint64_t>{});
    case ANYCCL_U64:
      return action(IntegerFormat<uint64_t, uint64_t>{});
    case ANYCCL_F64:
      return action(Float64Format{});
    case ANYCCL_F8E4M3:
      return action(Float8E4M3Format{});
    case ANYCCL_F8E5M2:
      return action(Float8E5M2Format{});
    default:
      return with_common_format(dtype, action);
  }
}

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
