#pragma once

#include "runtime/cross_host/messages.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::cross_host {

// Reads the state of all members from shared memory.
HostReport report_of(const NodeGroup& node, const std::string& host_name);

}  // namespace anyccl::runtime::cross_host
