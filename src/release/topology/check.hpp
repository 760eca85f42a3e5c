#pragma once

#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// Adds to the findings that the topology was read with. What TheRock's own files do is at most a warning.
void check_topology(const Topology& topology, const FamilyTable& families);

}  // namespace anyccl::release::topology
