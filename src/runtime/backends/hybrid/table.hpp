// The tuning table says where `direct` has been measured to be faster than `vendor`. docs/direct.md has the format of
// its file.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <string>

#include "runtime/core/types.hpp"

namespace anyccl::runtime::hybrid {

inline constexpr std::array kTunedCollectives = {ANYCCL_ALL_REDUCE, ANYCCL_ALL_GATHER, ANYCCL_REDUCE_SCATTER};
static_assert(ANYCCL_REDUCE_SCATTER == kTunedCollectives.size() - 1, "they index the table");

// This is plain data, so that one rank can send it to the others.
class Table {
 public:
  // Size class c is from 2^c bytes to just below twice that.
  static unsigned class_of(size_t bytes) { return static_cast<unsigned>(std::bit_width(bytes | 1)) - 1; }

  bool prefers_direct(anyccl_collective kind, bool symmetric, size_t bytes) const {
    return kind < static_cast<int>(kTunedCollectives.size()) && (classes(kind, symmetric) >> class_of(bytes) & 1) != 0;
  }
  void prefer_direct(anyccl_collective kind, bool symmetric, unsigned first_class, unsigned last_class);
  uint64_t classes(anyccl_collective kind, bool symmetric) const {
    return classes_[static_cast<size_t>(kind)][symmetric ? 1 : 0];
  }

 private:
  std::array<std::array<uint64_t, 2>, kTunedCollectives.size()> classes_{};
};

// The set-up for which a measurement holds. It decides the name of the table's file.
struct TableKey {
  std::string gpu;
  std::string library;
  size_t ranks = 0;
  size_t gpus = 0;
  std::string topology{};  // This is empty in the names of release 1's tables.
};

// What decides the route of each call. It is the same on all ranks.
struct Routing {
  TableKey key;
  Table table;
  bool deterministic = false;
};

std::string to_text(const TableKey& key, const Table& table);
// Throws ANYCCL_INVALID_ARGUMENT, with the number of the wrong line, if the text is not a table.
Table from_text(std::string_view text, const std::string& path);

// The path is empty if there is no folder for caches.
std::string path_for(const TableKey& key);
// Returns nothing if there is no such file.
std::optional<Table> load_table(const TableKey& key);
void store_table(const TableKey& key, const Table& table);

}  // namespace anyccl::runtime::hybrid
