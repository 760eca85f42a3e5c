// Keeps tuning tables in the cache folder, one for each set-up.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/backend/agreement.hpp"
#include "runtime/backends/hybrid/table.hpp"
#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime::hybrid {

// The set-up for which a measurement holds. It decides the name of the table's file.
struct TableKey {
  std::string gpu;
  std::string library;
  size_t ranks = 0;
  size_t gpus = 0;
  // These are empty in the names of release 1's tables. The second says how ranks share a GPU, if they do.
  std::string topology{};
  std::string sharing{};
  size_t max_blocks = 0;  // The limit that a program has set for the library and so for our kernels, if it has.
};

// The path is empty if there is no folder for caches.
std::string path_for(const TableKey& key);

// All ranks call this together, and get rank 0's table, since their cache folders may differ.
std::optional<Table> find_table(Agreement& agreement, const TableKey& key, const Gpu& gpu);

// If the file cannot be written this throws, but find_table() in this process still gets the table.
void store_table(const TableKey& key, const Table& table);

struct StoredTable {
  std::string path;
  std::string failure;  // Why the table does not let `direct` be used, if it does not.
};
std::vector<StoredTable> stored_tables();

}  // namespace anyccl::runtime::hybrid
