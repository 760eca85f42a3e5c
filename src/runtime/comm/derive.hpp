// What a split and a shrink have in common. Both make a communicator of some of another one's ranks.
#pragma once

#include <vector>

#include "runtime/bootstrap/local_bootstrap.hpp"
#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

// In all of these, `ranks` are ranks of the parent, in their new order.

int position_of(int rank, const std::vector<int>& ranks);

// The parent's members for those of `ranks` that are on this host.
MemberSet members_for(const NodeGroup& parent, const std::vector<int>& ranks);

// The bootstrap among those of `ranks` that are on this host. `check` must last until the new communicator is finished.
LocalBootstrap bootstrap_within(const Communicator& parent, const Signature& origin, uint64_t id, const PeerInfo& mine,
                                const std::vector<int>& ranks, const CreationCheck& check);

}  // namespace anyccl::runtime
