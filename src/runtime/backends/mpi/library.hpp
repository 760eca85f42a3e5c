// The process's MPI: loading the module, and starting and finishing MPI where the program has not.
#pragma once

#include <mutex>
#include <string>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime::mpi {

std::string module_path();
// Throws ANYCCL_UNAVAILABLE with the remedy. Does not start MPI.
const Module& load_module();

// If this starts MPI, MPI is finished when the process exits with status 0.
const Module& started_module(const Patience& patience);

// Peers must not take a rank that waits in MPI_Finalize for one that may yet call.
void depart_before_finalize(const std::shared_ptr<Team>& team);

// MPI_Finalize waits for all ranks, so it is left out once any may be stuck.
void skip_finalize();

// MPI cannot take back a transfer that has begun, so after a fault the memory that it may still use is never freed.
template <class Owner>
void keep_for_good(Owner owner) noexcept {
  alignas(Owner) std::array<std::byte, sizeof(Owner)> never_destroyed;
  new (never_destroyed.data()) Owner(std::move(owner));
}

// Held around every call, so that MPI_THREAD_SERIALIZED is enough.
std::mutex& module_mutex();

}  // namespace anyccl::runtime::mpi
