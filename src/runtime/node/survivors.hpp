#pragma once

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// All members that still can call this, and they all get the same set. It leaves out members that are gone, those that
// a timeout has blamed and that do not turn up at once, and those that miss the deadline. A member that has been left
// out once is left out of all later sets. It throws what `check` returns.
MemberSet agree_on_survivors(NodeGroup& node, const CreationCheck& check);

// Call this when the survivors' communicator has been made. A member on which that has failed is then left out too.
void note_completed_shrink(const NodeGroup& node);

// Whether that member has given up the set which this one has last got, and wants to agree on another.
bool has_started_over(const NodeGroup& node, size_t member);

}  // namespace anyccl::runtime
