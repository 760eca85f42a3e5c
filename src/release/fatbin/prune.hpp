// Removes from one file, in memory, the GPU code that some GPUs do not need.
#pragma once

#include "release/fatbin/inventory.hpp"

namespace anyccl::release::fatbin {

// Returns a copy of `file` with only the GPU code that these GPUs need. Embedded code stays, because the program that
// it lies in may read it in its own way, or know its size.
ByteRope prune(Bytes file, std::span<const Gpu> gpus);

// Bytes that the GPUs do not need, but that a pruned file still has.
struct Leftover {
  enum class Reason {
    embedded,
    other_gpus,   // The file was not pruned, since none of the GPUs can run any of its ordinary units.
    indivisible,  // The code is stored together with code that is needed.
    zeros,        // The code is gone, but its space could not be cut out of the file.
    unreadable,
  };

  Reason reason;
  uint64_t bytes;
  std::string detail;  // The section of embedded code, or why the file cannot be read.
};

const char* name_of(Leftover::Reason reason);

// Sums up the code that none of the GPUs needs. `reason` is given for all of it that is not embedded.
std::vector<Leftover> find_unneeded_code(const Inventory& inventory, std::span<const Gpu> gpus,
                                         Leftover::Reason reason);

}  // namespace anyccl::release::fatbin
