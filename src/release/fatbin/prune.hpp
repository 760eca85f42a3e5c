#pragma once

#include "release/fatbin/inventory.hpp"

namespace anyccl::release::fatbin {

// Returns a copy of `file` with only the GPU code that these GPUs need.
ByteRope prune(Bytes file, std::span<const Gpu> gpus);

struct PruneReport {
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<Coverage> coverage;  // The input's coverage of each GPU.
};

// Writes a pruned copy and reads it back. The copy is renamed to `output` only if each GPU can run all that it could
// before.
PruneReport prune_file(const std::string& input, const std::string& output, std::span<const Gpu> gpus);

}  // namespace anyccl::release::fatbin
