#include "cli/bench/pattern.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/hash.hpp"

namespace anyccl::cli::bench {
namespace {

constexpr size_t kPeriod = 8191;

struct Format {
  uint32_t largest_sum;  // Every whole number up to it is exact.
  int mantissa_bits;     // This is 0 for integers.
};

constexpr std::array<Format, 12> kFormats = {{{127, 0},
                                              {127, 0},
                                              {1 << 20, 0},
                                              {1 << 20, 0},
                                              {1 << 20, 0},
                                              {1 << 20, 0},
                                              {2048, 10},
                                              {1 << 20, 23},
                                              {1 << 20, 52},
                                              {256, 7},
                                              {16, 3},
                                              {8, 2}}};

const Format& format_of(anyccl_dtype dtype) { return kFormats[static_cast<size_t>(dtype)]; }

int exponent_bias(anyccl_dtype dtype) {
  return (1 << (8 * static_cast<int>(anyccl_dtype_size(dtype)) - format_of(dtype).mantissa_bits - 2)) - 1;
}

uint64_t encode(anyccl_dtype dtype, uint32_t value) {
  const int mantissa_bits = format_of(dtype).mantissa_bits;
  if (mantissa_bits == 0 || value == 0) return value;
  const int exponent = 31 - std::countl_zero(value);
  const uint64_t fraction = value - (uint64_t{1} << exponent);
  return static_cast<uint64_t>(exponent + exponent_bias(dtype)) << mantissa_bits |
         fraction << std::max(mantissa_bits - exponent, 0);
}

// A sign bit or NaN comes out as a huge number, which is wrong enough.
double decode(anyccl_dtype dtype, uint64_t bits) {
  const int mantissa_bits = format_of(dtype).mantissa_bits;
  if (mantissa_bits == 0) return static_cast<double>(bits);
  const auto exponent = static_cast<int>(bits >> mantissa_bits);
  const uint64_t one = uint64_t{1} << mantissa_bits;
  return std::ldexp(static_cast<double>(bits % one + (exponent != 0 ? one : 0)),
                    std::max(exponent, 1) - exponent_bias(dtype) - mantissa_bits);
}

}  // namespace

uint32_t Pattern::input(int rank, size_t index) const {
  const uint64_t shared = base::mix(seed_, index % kPeriod);
  const uint64_t own = base::mix(shared, static_cast<uint64_t>(rank));
  const uint32_t limit = format_of(dtype_).largest_sum;
  if (op_ == ANYCCL_MIN || op_ == ANYCCL_MAX) return static_cast<uint32_t>(own % (limit + 1));
  // If the result would overflow with every rank contributing, the ranks take turns from one element to the next.
  const auto ranks = static_cast<uint32_t>(ranks_);
  const uint64_t turn = (shared % ranks + static_cast<uint64_t>(rank)) % ranks;
  if (op_ == ANYCCL_PROD) return turn < 3 ? static_cast<uint32_t>(1 + own % 2) : 1;
  return turn < limit ? static_cast<uint32_t>(own % (std::max(limit / ranks, 1U) + 1)) : 0;
}

double Pattern::reduction(size_t index) const {
  uint32_t result = input(0, index);
  for (int rank = 1; rank < ranks_; ++rank) {
    const uint32_t next = input(rank, index);
    if (op_ == ANYCCL_SUM || op_ == ANYCCL_AVG) result += next;
    if (op_ == ANYCCL_PROD) result *= next;
    if (op_ == ANYCCL_MIN) result = std::min(result, next);
    if (op_ == ANYCCL_MAX) result = std::max(result, next);
  }
  if (op_ != ANYCCL_AVG) return result;
  const double average = static_cast<double>(result) / ranks_;
  return format_of(dtype_).mantissa_bits == 0 ? std::floor(average) : average;
}

void Pattern::fill(std::span<std::byte> buffer, int rank, size_t first) const {
  const size_t width = anyccl_dtype_size(dtype_);
  const size_t period_bytes = kPeriod * width;
  for (size_t i = 0; i < std::min(buffer.size() / width, kPeriod); ++i) {
    const uint64_t bits = encode(dtype_, input(rank, first + i));
    std::memcpy(&buffer[i * width], &bits, width);
  }
  for (size_t at = period_bytes; at < buffer.size(); at += period_bytes) {
    std::memcpy(&buffer[at], buffer.data(), std::min(period_bytes, buffer.size() - at));
  }
}

template <class Expected>
size_t Pattern::count_wrong(std::span<const std::byte> buffer, double tolerance, Expected expected) const {
  const size_t width = anyccl_dtype_size(dtype_);
  const size_t period_bytes = kPeriod * width;
  std::vector<double> values(std::min(buffer.size() / width, kPeriod));
  for (size_t i = 0; i < values.size(); ++i) values[i] = expected(i);
  size_t wrong = 0;
  for (size_t at = 0; at < buffer.size(); at += period_bytes) {
    const size_t bytes = std::min(period_bytes, buffer.size() - at);
    if (at != 0 && wrong == 0 && std::memcmp(&buffer[at], buffer.data(), bytes) == 0) continue;
    for (size_t i = 0; i < bytes / width; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, &buffer[at + i * width], width);
      if (!(std::abs(decode(dtype_, bits) - values[i]) <= tolerance * values[i])) ++wrong;
    }
  }
  return wrong;
}

size_t Pattern::count_wrong_copies(std::span<const std::byte> buffer, int rank, size_t first) const {
  return count_wrong(buffer, 0, [&](size_t i) { return input(rank, first + i); });
}

size_t Pattern::count_wrong_reductions(std::span<const std::byte> buffer, size_t first) const {
  // NCCL scales each input of an average by 1/n first, and rounds at every step.
  const int mantissa_bits = format_of(dtype_).mantissa_bits;
  const bool rounds = op_ == ANYCCL_AVG && mantissa_bits != 0;
  const double tolerance = rounds ? std::min(0.75, std::ldexp(ranks_ + 2.0, -mantissa_bits - 1)) : 0;
  return count_wrong(buffer, tolerance, [&](size_t i) { return reduction(first + i); });
}

}  // namespace anyccl::cli::bench
