// The `mpi` back end uses another host back end within each host, and MPI between hosts.
#pragma once

#include "runtime/backend/host_backend.hpp"
#include "runtime/backends/mpi/network.hpp"

namespace anyccl::runtime::mpi {

// `host_ids` has an entry for each rank. `local` runs on the node group of this rank's host.
std::unique_ptr<Backend> make_backend(std::unique_ptr<HostBackend> local, std::shared_ptr<Network> network,
                                      const std::vector<uint64_t>& host_ids);

}  // namespace anyccl::runtime::mpi
