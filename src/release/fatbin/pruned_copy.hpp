// Writes a pruned copy of a file, a wheel or a folder.
#pragma once

#include "release/fatbin/coverage.hpp"
#include "release/fatbin/prune.hpp"
#include "release/files/inputs.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::release::fatbin {

struct PrunedFile {
  std::string path;  // Relative to the folder or the wheel. A single file has its own name.
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<Leftover> left;
};

struct PruneReport {
  std::string output;
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  std::vector<PrunedFile> files;   // Those that have GPU code, or that cannot be read.
  std::vector<Coverage> coverage;  // The input's coverage of each of gpus_of(families).
};

// Each pruned file is read back. The copy gets the name `output` only once it is whole, and only if each GPU can run
// all that it could before. Throws if the input has no code for one of the families, or if the copy would replace
// the input or one of the `others` that the command has read.
PruneReport write_pruned_copy(const std::string& input, const std::string& output, std::span<const GpuFamily> families,
                              const Inputs& others, Reporter& reporter);

}  // namespace anyccl::release::fatbin
