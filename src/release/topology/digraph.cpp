#include "release/topology/digraph.hpp"

#include <algorithm>
#include <functional>

namespace anyccl::release::topology {

std::vector<size_t> reachable(const Digraph& graph, const std::vector<size_t>& starts) {
  std::vector<bool> is_found(graph.size());
  std::vector<size_t> found;
  const auto add = [&](const std::vector<size_t>& nodes) {
    for (const size_t node : nodes) {
      if (!is_found[node]) found.push_back(node);
      is_found[node] = true;
    }
  };
  add(starts);
  for (size_t done = 0; done < found.size();) add(graph[found[done++]]);
  return found;
}

DepthFirstSearch search_depth_first(const Digraph& graph) {
  constexpr size_t kMostCycles = 100;
  enum class State { unseen, on_path, done };
  std::vector<State> states(graph.size(), State::unseen);
  std::vector<size_t> path;
  DepthFirstSearch search;
  const auto visit = [&](const auto& self, size_t node) -> void {
    if (states[node] == State::on_path && search.cycles.size() < kMostCycles)
      search.cycles.emplace_back(std::ranges::find(path, node), path.end()).push_back(node);
    if (states[node] != State::unseen) return;
    states[node] = State::on_path;
    path.push_back(node);
    for (const size_t next : graph[node]) self(self, next);
    path.pop_back();
    states[node] = State::done;
    search.order.push_back(node);
  };
  for (size_t node = 0; node < graph.size(); ++node) visit(visit, node);
  return search;
}

// The nodes are handled in depth-first order, so what each target of a node reaches is already known. A target can only
// reach earlier ones. So, going from the latest target to the earliest, an edge is redundant exactly if an edge that
// was kept has reached its target.
Digraph transitive_reduction(Digraph graph) {
  const std::vector<size_t> order = search_depth_first(graph).order;
  std::vector<size_t> rank(graph.size());
  for (size_t i = 0; i < order.size(); ++i) rank[order[i]] = i;
  std::vector<std::vector<char>> reaches(graph.size(), std::vector<char>(graph.size()));
  for (const size_t node : order) {
    std::ranges::sort(graph[node], std::greater(), [&](size_t target) { return rank[target]; });
    std::vector<size_t> kept;
    for (const size_t target : graph[node]) {
      if (reaches[node][target] != 0) continue;
      kept.push_back(target);
      if (rank[target] >= rank[node]) continue;
      std::ranges::transform(reaches[node], reaches[target], reaches[node].begin(), std::bit_or<char>());
      reaches[node][target] = 1;
    }
    std::ranges::sort(kept);
    graph[node] = std::move(kept);
  }
  return graph;
}

}  // namespace anyccl::release::topology
