// Where `direct` has been measured to be faster than `vendor`, and the file that keeps it. docs/gpus.md has the format.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <string>

#include "runtime/comm/types.hpp"

namespace anyccl::runtime::hybrid {

inline constexpr std::array kTunedCollectives = {ANYCCL_ALL_REDUCE, ANYCCL_ALL_GATHER, ANYCCL_REDUCE_SCATTER};
static_assert(ANYCCL_REDUCE_SCATTER == kTunedCollectives.size() - 1, "they index the table");

// Plain data, so that ranks can pass it on.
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

// What a measurement holds for.
struct Setup {
  std::string gpu;
  std::string library;
  size_t ranks;
  size_t gpus;
};

std::string to_text(const Setup& setup, const Table& table);
// Throws ANYCCL_INVALID_ARGUMENT, with the line.
Table from_text(std::string_view text, const std::string& path);

// Empty if there is no folder for caches.
std::string path_for(const Setup& setup);
// Nothing if there is no such file.
std::optional<Table> load_table(const Setup& setup);
void store_table(const Setup& setup, const Table& table);

}  // namespace anyccl::runtime::hybrid
