#pragma once

#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// Adds the topology's faults to the findings that it was read with. Anything that TheRock's own files do is at most a
// warning.
void check_topology(const Topology& topology, const FamilyTable& families);

}  // namespace anyccl::release::topology
