#include "release/topology/topology.hpp"

#include <sys/utsname.h>

#include "release/support/error.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::topology {

bool Artifact::is_expected_on(const std::string& system) const {
  utsname host{};
  uname(&host);
  return !is_disabled_on(system) && (platform.empty() || platform == system) && !has(disabled_processors, host.machine);
}

const BuildStage& Topology::stage(const std::string& name) const {
  const BuildStage* found = find_named(stages, name);
  if (found == nullptr)
    throw_error("Unknown stage '", name, "'. Available stages: ", base::join(names_of(stages), ", "));
  return *found;
}

std::vector<const ArtifactGroup*> Topology::groups_of(const BuildStage& stage) const {
  std::vector<const ArtifactGroup*> found;
  for (const std::string& name : stage.groups) {
    if (const ArtifactGroup* group = find_named(groups, name)) found.push_back(group);
  }
  return found;
}

const BuildStage* Topology::producer(const Artifact& artifact) const {
  const auto found =
      std::ranges::find_if(stages, [&](const BuildStage& stage) { return has(stage.groups, artifact.group); });
  return found != stages.end() ? &*found : nullptr;
}

NameSet Topology::produced(const BuildStage& stage) const {
  NameSet names;
  for (const Artifact& artifact : artifacts) {
    if (has(stage.groups, artifact.group)) names.insert(artifact.name);
  }
  return names;
}

NameSet Topology::inbound(const BuildStage& stage) const {
  // As in TheRock, the dependencies of groups are followed for one step only.
  Names wanted_groups = stage.groups;
  for (const ArtifactGroup* group : groups_of(stage)) add_new(wanted_groups, group->dependencies);
  NameSet names;
  for (const Artifact& artifact : artifacts) {
    if (has(wanted_groups, artifact.group)) names.insert(artifact.name);
  }
  names = closure(std::move(names), &Artifact::dependencies);
  for (const std::string& own : produced(stage)) names.erase(own);
  return names;
}

NameSet Topology::closure(NameSet names, Names Artifact::* through) const {
  for (Names left(names.begin(), names.end()); !left.empty();) {
    const Artifact* artifact = find_named(artifacts, left.back());
    left.pop_back();
    if (artifact == nullptr) continue;
    for (const std::string& next : artifact->*through) {
      if (names.insert(next).second) left.push_back(next);
    }
  }
  return names;
}

std::vector<const Artifact*> Topology::artifacts_named(const NameSet& names) const {
  std::vector<const Artifact*> found;
  for (const Artifact& artifact : artifacts) {
    if (names.contains(artifact.name)) found.push_back(&artifact);
  }
  return found;
}

Names Topology::needs(const BuildStage& stage) const {
  Names wanted_groups;
  for (const ArtifactGroup* group : groups_of(stage)) add_new(wanted_groups, group->dependencies);
  for (const Artifact* artifact : artifacts_named(inbound(stage))) add_new(wanted_groups, {artifact->group});
  std::erase_if(wanted_groups, [&](const std::string& group) { return has(stage.groups, group); });
  Names needed;
  for (const BuildStage& other : stages) {
    if (std::ranges::find_first_of(other.groups, wanted_groups) != other.groups.end()) needed.push_back(other.name);
  }
  return needed;
}

std::vector<const BuildStage*> Topology::build_order() const {
  std::map<std::string, Names> edges;
  for (const BuildStage& each : stages) edges[each.name] = needs(each);
  for (const Names& cycle : find_cycles(names_of(stages), edges))
    throw_error(file, ": these stages need each other: ", base::join(cycle, " -> "));
  std::vector<const BuildStage*> order;
  const auto visit = [&](const auto& self, const BuildStage& next) -> void {
    if (std::ranges::count(order, &next) != 0) return;
    for (const std::string& earlier : edges[next.name]) self(self, stage(earlier));
    order.push_back(&next);
  };
  for (const BuildStage& each : stages) visit(visit, each);
  return order;
}

std::vector<const SourceSet*> Topology::sources(const BuildStage& stage, const std::string& platform) const {
  Names names;
  for (const ArtifactGroup* group : groups_of(stage)) add_new(names, group->source_sets);
  std::vector<const SourceSet*> found;
  for (const std::string& name : names) {
    const SourceSet* set = find_named(source_sets, name);
    if (set != nullptr && !has(set->disabled_platforms, platform)) found.push_back(set);
  }
  return found;
}

Names Topology::python_requires(const BuildStage& stage) const {
  Names requirements;
  for (const std::string& group : stage.groups) {
    for (const Artifact& artifact : artifacts) {
      if (artifact.group == group) add_new(requirements, artifact.python_requires);
    }
  }
  return requirements;
}

std::optional<Names> Topology::filter_families(const BuildStage& stage, const Names& families) const {
  std::vector<Regex> filters;
  for (const ArtifactGroup* group : groups_of(stage)) {
    if (group->family_filter.empty()) continue;
    const std::string where = base::concat(file, ":", group->source.place("restrict_dist_families_regex").line);
    filters.push_back(with_context(where, [&] { return Regex(group->family_filter); }));
  }
  if (filters.empty()) return std::nullopt;
  Names kept;
  for (const std::string& family : families) {
    const auto admits = [&](const Regex& filter) { return filter.is_found_in(family); };
    if (!family.empty() && std::ranges::any_of(filters, admits)) kept.push_back(family);
  }
  return kept;
}

std::vector<Names> find_cycles(const Names& nodes, const std::map<std::string, Names>& edges) {
  std::vector<Names> cycles;
  NameSet seen;
  Names path;
  const auto visit = [&](const auto& self, const std::string& node) -> void {
    if (const auto start = std::ranges::find(path, node); start != path.end())
      return cycles.emplace_back(start, path.end()).push_back(node);
    if (!edges.contains(node) || !seen.insert(node).second) return;
    path.push_back(node);
    for (const std::string& next : edges.at(node)) self(self, next);
    path.pop_back();
  };
  for (const std::string& node : nodes) visit(visit, node);
  return cycles;
}

}  // namespace anyccl::release::topology
