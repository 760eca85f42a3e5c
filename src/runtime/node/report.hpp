// Writes node groups as JSON, for `anyccl status` and for dumps. docs/faults.md describes the format, in which a node
// group is called a team.
#pragma once

#include <functional>
#include <string>

#include "runtime/core/json_text.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Reports every node group in this user's other processes. It reads them through /proc, without disturbing them.
// `other_hosts` gives the node groups that a communicator has elsewhere.
std::string report_live_nodes(const std::function<std::vector<JsonText>(const NodeHeader&)>& other_hosts);

JsonText report_call(const RecordedCall& call, const char* state);
// `header` is that of any node group of the communicator.
JsonText report_team(const NodeHeader& header, const std::string& host, const JsonText& fault,
                     const std::vector<JsonText>& ranks, const JsonText& arrivals);

// Writes the records of all members, since a member that was killed cannot write its own.
void dump_node(const NodeGroup& node, const std::string& folder);

}  // namespace anyccl::runtime
