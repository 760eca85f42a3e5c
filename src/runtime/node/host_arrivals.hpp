// Reads a node group's arrivals from shared memory. Any process may do so.
#pragma once

#include "runtime/node/layout.hpp"

namespace anyccl::runtime {

// Returns the recent collectives that all members have timed, in order.
std::vector<Arrival> arrivals_on_host(const NodeHeader& header);

// The result covers all hosts if they report to each other, and otherwise this one.
LateRanks late_ranks_of(const NodeHeader& header);

}  // namespace anyccl::runtime
