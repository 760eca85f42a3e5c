// Finds the duplicate on which a new communicator is to send its messages. Duplicates are never freed, so a process
// keeps one for MPI_COMM_WORLD, and one for each sequence of ranks that the program has passed as an MPI_Comm.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/backends/mpi/duplicate.hpp"
#include "runtime/core/wait_policy.hpp"

namespace anyccl::runtime::mpi {

struct FoundDuplicate {
  Duplicate* duplicate;
  // For a program's own MPI_Comm, this is a key that only these calls share.
  std::optional<uint64_t> key;
};

// All ranks of `original` call this. It points to an MPI_Comm, or is null for MPI_COMM_WORLD.
FoundDuplicate find_duplicate(const void* original, const WaitPolicy& wait_policy);

}  // namespace anyccl::runtime::mpi
