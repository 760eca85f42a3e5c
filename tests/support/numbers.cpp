#include "support/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

namespace anyccl::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct SmallFormat {
  SmallFormat(int exponent_bits, int mantissa, uint64_t largest_code, uint64_t nan_code, bool infinite, bool saturating)
      : mantissa_bits(mantissa),
        sign(uint64_t{1} << (exponent_bits + mantissa)),
        largest(largest_code),
        nan(nan_code),
        has_infinity(infinite),
        saturates(saturating) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    for (uint64_t code = 0; code <= largest + 1; ++code) {
      const int exponent = static_cast<int>(code >> mantissa);
      const double fraction = std::ldexp(static_cast<double>(code % (uint64_t{1} << mantissa)), -mantissa);
      values.push_back(exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
    }
  }

  int mantissa_bits;
  uint64_t sign;
  uint64_t largest;
  uint64_t nan;
  bool has_infinity;
  bool saturates;
  std::vector<double> values;  // The value of each code, and then the one that would follow the largest.
};

const SmallFormat& small_format(anyccl_dtype dtype) {
  static const SmallFormat kHalf(5, 10, 0x7bff, 0x7e00, true, false);
  static const SmallFormat kBrain(8, 7, 0x7f7f, 0x7fc0, true, false);
  static const SmallFormat kE4M3(4, 3, 0x7e, 0x7f, false, true);
  static const SmallFormat kE5M2(5, 2, 0x7b, 0x7f, true, true);
  if (dtype == ANYCCL_F16) return kHalf;
  if (dtype == ANYCCL_BF16) return kBrain;
  return dtype == ANYCCL_F8E4M3 ? kE4M3 : kE5M2;
}

template <class Real>
Real combine(anyccl_op op, Real a, Real b) {
  if (op == ANYCCL_SUM || op == ANYCCL_AVG) return a + b;
  if (op == ANYCCL_PROD) return a * b;
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<Real>::quiet_NaN();
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  return a_is_lower == (op == ANYCCL_MIN) ? a : b;
}

template <class Real>
uint64_t fold_floats(anyccl_dtype dtype, anyccl_op op, std::span<const uint64_t> inputs) {
  auto result = static_cast<Real>(decode_float(dtype, inputs[0]));
  for (const uint64_t bits : inputs.subspan(1))
    result = combine(op, result, static_cast<Real>(decode_float(dtype, bits)));
  if (op == ANYCCL_AVG) result /= static_cast<Real>(inputs.size());
  return encode_float(dtype, result);
}

uint64_t fold_integers(anyccl_dtype dtype, anyccl_op op, std::span<const uint64_t> inputs) {
  const size_t unused = 64 - 8 * width_of(dtype);
  const bool is_signed = dtype == ANYCCL_I8 || dtype == ANYCCL_I32 || dtype == ANYCCL_I64;
  const auto as_signed = [&](uint64_t bits) { return static_cast<int64_t>(bits << unused) >> unused; };
  const auto wrapped = [&](uint64_t bits) { return bits << unused >> unused; };
  uint64_t result = inputs[0];
  for (const uint64_t next : inputs.subspan(1)) {
    const bool next_is_lower = is_signed ? as_signed(next) < as_signed(result) : next < result;
    if (op == ANYCCL_SUM || op == ANYCCL_AVG) result = wrapped(result + next);
    if (op == ANYCCL_PROD) result = wrapped(result * next);
    if (op == (next_is_lower ? ANYCCL_MIN : ANYCCL_MAX)) result = next;
  }
  if (op != ANYCCL_AVG) return result;
  return is_signed ? wrapped(static_cast<uint64_t>(as_signed(result) / std::ssize(inputs))) : result / inputs.size();
}

}  // namespace

size_t width_of(anyccl_dtype dtype) {
  return std::array<size_t, 12>{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}.at(static_cast<size_t>(dtype));
}

bool is_float(anyccl_dtype dtype) { return dtype >= ANYCCL_F16; }

bool is_fp8(anyccl_dtype dtype) { return dtype == ANYCCL_F8E4M3 || dtype == ANYCCL_F8E5M2; }

double epsilon_of(anyccl_dtype dtype) {
  if (dtype == ANYCCL_F32) return std::numeric_limits<float>::epsilon();
  if (dtype == ANYCCL_F64) return std::numeric_limits<double>::epsilon();
  return std::ldexp(1.0, -small_format(dtype).mantissa_bits);
}

uint64_t load_bits(const void* buffer, size_t index, anyccl_dtype dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(buffer) + index * width_of(dtype), width_of(dtype));
  return bits;
}

void store_bits(void* buffer, size_t index, anyccl_dtype dtype, uint64_t bits) {
  std::memcpy(static_cast<char*>(buffer) + index * width_of(dtype), &bits, width_of(dtype));
}

double decode_float(anyccl_dtype dtype, uint64_t bits) {
  if (dtype == ANYCCL_F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == ANYCCL_F64) return std::bit_cast<double>(bits);
  const SmallFormat& format = small_format(dtype);
  const uint64_t code = bits % format.sign;
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (code <= format.largest) magnitude = format.values[code];
  if (code == format.largest + 1 && format.has_infinity) magnitude = kInfinity;
  return bits >= format.sign ? -magnitude : magnitude;
}

uint64_t encode_float(anyccl_dtype dtype, double value) {
  if (dtype == ANYCCL_F32) return std::isnan(value) ? 0x7fc00000 : std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == ANYCCL_F64) return std::isnan(value) ? 0x7ff8000000000000 : std::bit_cast<uint64_t>(value);
  const SmallFormat& format = small_format(dtype);
  if (std::isnan(value)) return format.nan;
  const double magnitude = std::abs(value);
  uint64_t code = static_cast<uint64_t>(std::ranges::upper_bound(format.values, magnitude) - format.values.begin()) - 1;
  if (code <= format.largest) {
    const double middle = (format.values[code] + format.values[code + 1]) / 2;
    if (magnitude > middle || (magnitude == middle && code % 2 == 1)) ++code;
  }
  if (format.saturates && (magnitude != kInfinity || !format.has_infinity)) code = std::min(code, format.largest);
  return std::signbit(value) ? code | format.sign : code;
}

uint64_t reference_fold(anyccl_dtype dtype, anyccl_op op, std::span<const uint64_t> inputs) {
  if (!is_float(dtype)) return fold_integers(dtype, op, inputs);
  return dtype == ANYCCL_F64 ? fold_floats<double>(dtype, op, inputs) : fold_floats<float>(dtype, op, inputs);
}

}  // namespace anyccl::test
