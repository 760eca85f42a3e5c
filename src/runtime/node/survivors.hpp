#pragma once

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// All members that still can call this, and they all get the same set. It leaves out members that are gone, those that
// a timeout has blamed and that do not turn up at once, and those that miss the deadline. It throws what `check`
// returns.
MemberSet agree_on_survivors(NodeGroup& node, const CreationCheck& check);

}  // namespace anyccl::runtime
