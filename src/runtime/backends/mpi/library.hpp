// Loads the MPI module, and initialises and finalises MPI if the program has not done so itself.
#pragma once

#include <mutex>
#include <string>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::mpi {

std::string module_path();
// Throws ANYCCL_UNAVAILABLE, with the remedy, if there is no module. It does not initialise MPI.
const Module& load_module();

// Initialises MPI if nobody has. In that case MPI is also finalised when the process exits with status 0.
const Module& started_module(const WaitPolicy& wait_policy);

// Makes the rank leave the node group before it finalises MPI. Otherwise its peers would go on expecting calls from a
// rank that is waiting in MPI_Finalize.
void depart_before_finalize(const std::shared_ptr<NodeGroup>& node);

// MPI_Finalize waits for all ranks. Call this once any of them may be stuck, so that the process exits without it.
void skip_finalize();

// MPI cannot take back a transfer that has begun, so after a fault the memory that it may still use is never freed.
template <class Owner>
void leak(Owner owner) noexcept {
  alignas(Owner) std::array<std::byte, sizeof(Owner)> never_destroyed;
  new (never_destroyed.data()) Owner(std::move(owner));
}

// This is held around every call to MPI, so that MPI_THREAD_SERIALIZED is enough.
std::mutex& module_mutex();

}  // namespace anyccl::runtime::mpi
