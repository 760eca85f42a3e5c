// Algorithms on directed graphs whose nodes are numbered from 0.
#pragma once

#include <cstddef>
#include <vector>

namespace anyccl::release::topology {

// For each node, the nodes that it has an edge to.
using Digraph = std::vector<std::vector<size_t>>;

// Returns the `starts` and all nodes that can be reached from them, each once.
std::vector<size_t> reachable(const Digraph& graph, const std::vector<size_t>& starts);

struct DepthFirstSearch {
  // All nodes. Each comes after those that it has an edge to, unless that edge closes a cycle.
  std::vector<size_t> order;
  // Each starts and ends with the same node. A dense graph has millions, so these are only the first few.
  std::vector<std::vector<size_t>> cycles;
};

DepthFirstSearch search_depth_first(const Digraph& graph);

// Removes the edges for which there is a longer path too. Those that close a cycle stay.
Digraph transitive_reduction(Digraph graph);

}  // namespace anyccl::release::topology
