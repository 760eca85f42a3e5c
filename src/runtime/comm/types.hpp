// Names and properties of the public enums.
#pragma once

#include <array>
#include <cstddef>

#include "anyccl/anyccl.h"

namespace anyccl::runtime {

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

// Which ranks use a buffer, and whether it holds `count` elements or that many for each rank.
enum class Holders { nobody, root, everyone };
struct BufferShape {
  Holders holders;
  bool per_rank;
};

struct CollectiveTraits {
  const char* name;
  bool reduces;
  bool rooted;
  BufferShape in;
  BufferShape out;
};

inline constexpr std::array<CollectiveTraits, 13> kCollectives = {{
    {"all_reduce", true, false, {Holders::everyone, false}, {Holders::everyone, false}},
    {"all_gather", false, false, {Holders::everyone, false}, {Holders::everyone, true}},
    {"reduce_scatter", true, false, {Holders::everyone, true}, {Holders::everyone, false}},
    {"broadcast", false, true, {Holders::root, false}, {Holders::everyone, false}},
    {"reduce", true, true, {Holders::everyone, false}, {Holders::root, false}},
    {"gather", false, true, {Holders::everyone, false}, {Holders::root, true}},
    {"scatter", false, true, {Holders::root, true}, {Holders::everyone, false}},
    {"all_to_all", false, false, {Holders::everyone, true}, {Holders::everyone, true}},
    {"barrier", false, false, {Holders::nobody, false}, {Holders::nobody, false}},
    {"send", false, false, {Holders::everyone, false}, {Holders::nobody, false}},
    {"recv", false, false, {Holders::nobody, false}, {Holders::everyone, false}},
    {"all_gather_v", false, false, {Holders::everyone, false}, {Holders::everyone, true}},
    {"all_to_all_v", false, false, {Holders::everyone, true}, {Holders::everyone, true}},
}};

inline constexpr std::array<const char*, 10> kStatusNames = {
    "ok",      "invalid argument", "unavailable", "mismatch",      "peer lost",
    "timeout", "aborted",          "unsupported", "out of memory", "system error"};

template <class Table>
constexpr bool in_table(const Table& table, int value) {
  return value >= 0 && static_cast<size_t>(value) < table.size();
}

constexpr const DtypeTraits& traits(anyccl_dtype dtype) { return kDtypes[static_cast<size_t>(dtype)]; }
constexpr const CollectiveTraits& traits(anyccl_collective kind) { return kCollectives[static_cast<size_t>(kind)]; }

constexpr bool is_transfer(anyccl_collective kind) { return kind == ANYCCL_SEND || kind == ANYCCL_RECV; }
constexpr bool is_uneven(anyccl_collective kind) { return kind == ANYCCL_ALL_GATHER_V || kind == ANYCCL_ALL_TO_ALL_V; }
// Whether libraries may give other bits than docs/numerics.md specifies.
constexpr bool depends_on_order(anyccl_collective kind, anyccl_dtype dtype, anyccl_op op) {
  return traits(kind).reduces && (traits(dtype).is_float || op == ANYCCL_AVG);
}
constexpr bool holds(Holders holders, int rank, int root) {
  return holders == Holders::everyone || (holders == Holders::root && rank == root);
}

}  // namespace anyccl::runtime
