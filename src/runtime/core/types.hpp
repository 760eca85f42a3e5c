// Names and properties of the public enums. Those of the collectives are in anyccl/cpp/collective_traits.hpp.
#pragma once

#include <array>
#include <cstddef>

#include "anyccl/cpp/collective_traits.hpp"

namespace anyccl::runtime {

using detail::BufferShape;
using detail::CollectiveFamily;
using detail::CollectiveTraits;
using detail::kCollectives;
using detail::traits;

enum class Vendor { nvidia, amd };

struct DtypeTraits {
  const char* name;
  size_t bytes;
  bool is_float;
};

inline constexpr std::array<DtypeTraits, 12> kDtypes = {{
    {"int8", 1, false},
    {"uint8", 1, false},
    {"int32", 4, false},
    {"uint32", 4, false},
    {"int64", 8, false},
    {"uint64", 8, false},
    {"float16", 2, true},
    {"float32", 4, true},
    {"float64", 8, true},
    {"bfloat16", 2, true},
    {"float8_e4m3", 1, true},
    {"float8_e5m2", 1, true},
}};

inline constexpr std::array<const char*, 5> kOpNames = {"sum", "prod", "max", "min", "avg"};

// This stands for all operators that NCCL or RCCL has made, whose own values differ between ranks. Only intercepted
// calls have it, and only the library can run them.
inline constexpr auto kPreMulSum = static_cast<anyccl_op>(kOpNames.size());
constexpr const char* op_name(anyccl_op op) {
  return op == kPreMulSum ? "premul_sum" : kOpNames[static_cast<size_t>(op)];
}

inline constexpr std::array<const char*, 10> kStatusNames = {
    "ok",      "invalid argument", "unavailable", "mismatch",      "peer lost",
    "timeout", "aborted",          "unsupported", "out of memory", "system error"};

template <class Table>
constexpr bool in_table(const Table& table, int value) {
  return value >= 0 && static_cast<size_t>(value) < table.size();
}

constexpr const DtypeTraits& traits(anyccl_dtype dtype) { return kDtypes[static_cast<size_t>(dtype)]; }

constexpr bool is_point_to_point(anyccl_collective kind) { return kind == ANYCCL_SEND || kind == ANYCCL_RECV; }

// Whether the result depends on the order of a reduction's steps, so that a vendor's library may give other bits than
// docs/numerics.md specifies.
constexpr bool depends_on_order(anyccl_collective kind, anyccl_dtype dtype, anyccl_op op) {
  return traits(kind).reduces && (traits(dtype).is_float || op == ANYCCL_AVG);
}

}  // namespace anyccl::runtime
