#include "release/topology/graph.hpp"

#include "base/text.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;

// Nodes are named by their index, so that no stage's name can clash with a keyword of Mermaid or DOT.
std::string arrows(const Topology& topology, const char* arrow) {
  const Digraph needs = transitive_reduction(topology.stage_graph());
  std::string text;
  for (size_t i = 0; i < needs.size(); ++i) {
    for (const size_t earlier : needs[i]) text += concat("  s", earlier, arrow, "s", i, "\n");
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
