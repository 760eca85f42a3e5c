#include "release/topology/graph.hpp"

#include "base/text.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;

// Nodes are named by their index, so that no stage's name can clash with a keyword of Mermaid or DOT.
std::string arrows(const Topology& topology, const char* arrow) {
  const std::vector<BuildStage>& stages = topology.stages;
  std::vector<std::set<size_t>> needs(stages.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const std::string& name : topology.needs(stages[i]))
      needs[i].insert(static_cast<size_t>(&topology.stage(name) - stages.data()));
  }
  const auto reaches = [&](size_t from, size_t to) {
    std::set<size_t> seen;
    for (std::vector<size_t> left = {from}; !left.empty();) {
      const size_t next = left.back();
      left.pop_back();
      if (seen.insert(next).second) left.insert(left.end(), needs[next].begin(), needs[next].end());
    }
    return seen.contains(to);
  };
  std::string text;
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const size_t earlier : std::set<size_t>(needs[i])) {
      needs[i].erase(earlier);
      if (reaches(i, earlier)) continue;
      needs[i].insert(earlier);
      text += concat("  s", earlier, arrow, "s", i, "\n");
    }
  }
  return text;
}

// Escapes a stage's name with character references, which begin with `reference` in the language at hand.
std::string label(const BuildStage& stage, const char* reference) {
  std::string text;
  for (const char c : base::printable(stage.name)) {
    const bool is_special = std::string_view("\"\\<>&#`").find(c) != std::string_view::npos;
    text += is_special ? concat(reference, int{c}, ";") : std::string(1, c);
  }
  return concat('"', text, stage.is_per_arch() ? " (per family)" : "", '"');
}

}  // namespace

std::string mermaid_graph(const Topology& topology) {
  std::string text = "flowchart LR\n";
  for (size_t i = 0; const BuildStage& stage : topology.stages)
    text +=
        concat("  s", i++, stage.is_per_arch() ? "[[" : "[", label(stage, "#"), stage.is_per_arch() ? "]]\n" : "]\n");
  return text + arrows(topology, " --> ");
}

std::string dot_graph(const Topology& topology) {
  std::string text = "digraph stages {\n  rankdir=LR\n";
  for (size_t i = 0; const BuildStage& stage : topology.stages)
    text +=
        concat("  s", i++, " [label=", label(stage, "&#"), ", shape=", stage.is_per_arch() ? "box3d" : "box", "]\n");
  return text + arrows(topology, " -> ") + "}\n";
}

}  // namespace anyccl::release::topology
