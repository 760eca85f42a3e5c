#pragma once

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

// Collective over whoever still can: the members that call this all get the same set. Left out are those that are
// gone, those that a timeout has blamed and that do not turn up at once, and those that miss the deadline.
MemberSet agree_on_survivors(Team& team);

}  // namespace anyccl::runtime
