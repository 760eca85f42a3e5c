// Both draw the graph of the stages. An arrow that a longer path implies is left out.
#pragma once

#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

std::string mermaid_graph(const Topology& topology);
std::string dot_graph(const Topology& topology);

}  // namespace anyccl::release::topology
