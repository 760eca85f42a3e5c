#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/backends/mpi/duplicate.hpp"
#include "runtime/cross_host/channel.hpp"

namespace anyccl::runtime::mpi {

// Makes a key-value store out of MPI's messages, or returns null if MPI's thread level does not allow it. All ranks
// call this. `contexts` and `infos` have an entry for each of them.
//
// The first rank of each of the first three hosts keeps a replica of the store, which a thread of its own serves. A
// write goes to all replicas, and a read to the first that still answers. So the store outlives a rank that dies or is
// stopped, and readers that have chosen different replicas see the same values. A replica that has missed some writes
// soon catches up, because hosts rewrite their keys twice a second.
std::shared_ptr<cross_host::Channel> make_channel(const std::shared_ptr<Context>& context,
                                                  const std::vector<int>& contexts, std::span<const PeerInfo> infos);

}  // namespace anyccl::runtime::mpi
