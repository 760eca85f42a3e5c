// Keeps the tunings that `anyccl tune` has measured in the cache folder, one for each processor and number of ranks.
#pragma once

#include <string>
#include <vector>

#include "runtime/backends/shm/tuning.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::shm {

std::string processor_name();

// All members call this together, and get the first one's tuning, since their cache folders may differ. The stored
// settings replace the defaults, and `overrides` replace both.
Tuning agree_on_tuning(NodeGroup& node, const std::string& overrides);

// Returns the path of the file. `changes` has the form of ANYCCL_SHM_TUNING.
std::string store_tuning(const NodeGroup& node, const std::string& changes);

struct StoredTuning {
  std::string path;
  std::string failure;  // Why the table cannot be used, if it cannot.
};
std::vector<StoredTuning> stored_tunings();

}  // namespace anyccl::runtime::shm
