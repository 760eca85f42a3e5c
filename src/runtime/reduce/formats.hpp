// Defines how each element type is read into its accumulator and rounded back. Only kernels.cpp includes this.
//
// Each format has the types Stored and Accumulator, and the functions decode<N> and encode<N>. An encoder gets NaN only
// in its canonical form.
#pragma once

#include "runtime/reduce/vectors.hpp"

namespace anyccl::runtime::ANYCCL_ISA {

template <class Element>
struct Native {
  using Stored = Element;
  using Accumulator = Element;

  template <size_t N>
  static Vector<Element, N> decode(Vector<Element, N> value) {
    return value;
  }
  template <size_t N>
  static Vector<Element, N> encode(Vector<Element, N> value) {
    return value;
  }
};

struct BFloat16 {
  using Stored = uint16_t;
  using Accumulator = float;

  template <size_t N>
  static Vector<float, N> decode(Vector<Stored, N> value) {
    return bits_as<Vector<float, N>>(widen<Stored, N>(value) << 16);
  }
  template <size_t N>
  static Vector<Stored, N> encode(Vector<float, N> value) {
    const auto bits = bits_as<Vector<uint32_t, N>>(value);
    return narrow<Stored, N>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  }
};

// A float with a narrower exponent than float32's. `Codes` gives the magnitudes, as bit patterns, of the largest
// finite value and of what a finite overflow, an infinity and NaN become.
template <class Bits, int MantissaBits, class Codes>
struct SmallFloat {
  using Stored = Bits;
  using Accumulator = float;

  static constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  static constexpr int kBias = (1 << (kSignBit - MantissaBits - 1)) - 1;
  static constexpr int kDropped = 23 - MantissaBits;
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  static constexpr int32_t kSmallestNormal = kRebias + (1 << 23);
  static constexpr int32_t kInfinity = 0x7f800000;
  // Adding this power of two leaves a subnormal's code, rounded to nearest even, in the low bits of the sum.
  static constexpr int32_t kSubnormalMagic = kSmallestNormal + (kDropped << 23);

  template <size_t N>
  static Vector<float, N> decode(Vector<Stored, N> value) {
    using Ints = Vector<int32_t, N>;
    using Reals = Vector<float, N>;
    const Vector<uint32_t, N> wide = widen<Stored, N>(value);
    const Ints code = bits_as<Ints>(wide) & ((1 << kSignBit) - 1);
    const Ints subnormal = bits_as<Ints>(bits_as<Reals>(code + kSubnormalMagic) - bits_as<float>(kSubnormalMagic));
    Ints bits = code < (1 << MantissaBits) ? subnormal : (code << kDropped) + kRebias;
    bits = code > Codes::kLargest ? (code << kDropped) | kInfinity : bits;
    return bits_as<Reals>(bits_as<Vector<uint32_t, N>>(bits) | (wide >> kSignBit << 31));
  }

  template <size_t N>
  static Vector<Stored, N> encode(Vector<float, N> value) {
    using Ints = Vector<int32_t, N>;
    const auto whole = bits_as<Vector<uint32_t, N>>(value);
    const auto bits = bits_as<Ints>(whole & 0x7fffffff);
    const Ints subnormal =
        bits_as<Ints>(bits_as<Vector<float, N>>(bits) + bits_as<float>(kSubnormalMagic)) - kSubnormalMagic;
    const Ints normal = (bits - kRebias + ((1 << (kDropped - 1)) - 1) + ((bits >> kDropped) & 1)) >> kDropped;
    Ints code = bits < kSmallestNormal ? subnormal : normal;
    code = code > Codes::kLargest ? Ints{} + Codes::kOverflow : code;
    code = bits == kInfinity ? Ints{} + Codes::kInfinite : code;
    code = bits > kInfinity ? Ints{} + Codes::kNan : code;
    return narrow<Stored, N>(bits_as<Vector<uint32_t, N>>(code) | (whole >> 31 << kSignBit));
  }
};

struct HalfCodes {
  static constexpr int32_t kLargest = 0x7bff, kOverflow = 0x7c00, kInfinite = 0x7c00, kNan = 0x7e00;
};
struct E4M3Codes {
  static constexpr int32_t kLargest = 0x7e, kOverflow = 0x7e, kInfinite = 0x7e, kNan = 0x7f;
};
struct E5M2Codes {
  static constexpr int32_t kLargest = 0x7b, kOverflow = 0x7b, kInfinite = 0x7c, kNan = 0x7f;
};

using Float8E4M3 = SmallFloat<uint8_t, 3, E4M3Codes>;
using Float8E5M2 = SmallFloat<uint8_t, 2, E5M2Codes>;

struct Float16 {
  using Software = SmallFloat<uint16_t, 10, HalfCodes>;
  using Stored = uint16_t;
  using Accumulator = float;

  template <size_t N>
  static Vector<float, N> decode(Vector<Stored, N> value) {
#ifdef ANYCCL_HARDWARE_HALF
    if constexpr (N == kFloatLanes) return from_halves(value);
#endif
    return Software::decode<N>(value);
  }
  template <size_t N>
  static Vector<Stored, N> encode(Vector<float, N> value) {
#ifdef ANYCCL_HARDWARE_HALF
    if constexpr (N == kFloatLanes) return to_halves(value);
#endif
    return Software::encode<N>(value);
  }
};

}  // namespace anyccl::runtime::ANYCCL_ISA
