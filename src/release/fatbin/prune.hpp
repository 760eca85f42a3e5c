#pragma once

#include "release/fatbin/inventory.hpp"

namespace anyccl::release::fatbin {

// A copy of `file` with only the GPU code that these GPUs need.
Patchwork prune(Bytes file, std::span<const Gpu> gpus);

struct PruneReport {
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<Coverage> coverage;  // For each GPU, in the input.
};

// Reads the copy back, and puts it in its place only if each GPU can run all that it could before.
PruneReport prune_file(const std::string& input, const std::string& output, std::span<const Gpu> gpus);

}  // namespace anyccl::release::fatbin
