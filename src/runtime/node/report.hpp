// Writes node groups as JSON, for `anyccl status` and for dumps. docs/faults.md describes the format, in which a node
// group is called a team.
#pragma once

#include <string>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Reports every node group in this user's other processes. It reads them through /proc, without disturbing them.
std::string report_live_nodes();

// Writes the records of all members, since a member that was killed cannot write its own.
void dump_node(const NodeGroup& node, const std::string& folder);

}  // namespace anyccl::runtime
