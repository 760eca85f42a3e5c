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

void Topology::build_index() {
  const auto group_position = [&](const std::string& name) {
    const size_t position = group_positions_.try_emplace(name, group_positions_.size()).first->second;
    artifacts_of_group_.resize(group_positions_.size());
    stages_of_group_.resize(group_positions_.size());
    return position;
  };
  for (const ArtifactGroup& group : groups) group_position(group.name);
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const std::string& name : stages[i].groups) {
      const size_t group = group_position(name);
      stages_of_group_[group].push_back(i);
    }
  }
  for (size_t i = 0; i < artifacts.size(); ++i) {
    artifact_positions_[artifacts[i].name] = i;
    group_of_artifact_.push_back(group_position(artifacts[i].group));
    artifacts_of_group_[group_of_artifact_.back()].push_back(i);
  }
  for (const Artifact& artifact : artifacts) {
    Positions& edges = artifact_graph_.emplace_back();
    for (const std::string& name : artifact.dependencies) {
      if (artifact_positions_.contains(name)) edges.push_back(artifact_positions_.at(name));
    }
  }
}

const ArtifactGroup* Topology::find_group(const std::string& name) const {
  const auto found = group_positions_.find(name);
  return found != group_positions_.end() && found->second < groups.size() ? &groups[found->second] : nullptr;
}

const Artifact* Topology::find_artifact(const std::string& name) const {
  const auto found = artifact_positions_.find(name);
  return found != artifact_positions_.end() ? &artifacts[found->second] : nullptr;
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
    if (const ArtifactGroup* group = find_group(name)) found.push_back(group);
  }
  return found;
}

const BuildStage* Topology::producer(const Artifact& artifact) const {
  const Positions& holders = stages_of_group_[group_positions_.at(artifact.group)];
  return holders.empty() ? nullptr : &stages[holders[0]];
}

Topology::Positions Topology::artifacts_in(const Names& group_names) const {
  Positions found;
  for (const std::string& name : group_names) {
    if (group_positions_.contains(name))
      std::ranges::copy(artifacts_of_group_[group_positions_.at(name)], std::back_inserter(found));
  }
  return found;
}

NameSet Topology::produced(const BuildStage& stage) const {
  NameSet names;
  for (const size_t artifact : artifacts_in(stage.groups)) names.insert(artifacts[artifact].name);
  return names;
}

Topology::Positions Topology::reached_from(const BuildStage& stage) const {
  // As in TheRock, the dependencies of groups are followed for one step only.
  Names wanted_groups = stage.groups;
  for (const ArtifactGroup* group : groups_of(stage))
    std::ranges::copy(group->dependencies, std::back_inserter(wanted_groups));
  return reachable(artifact_graph_, artifacts_in(wanted_groups));
}

NameSet Topology::inbound(const BuildStage& stage) const {
  NameSet names;
  for (const size_t position : reached_from(stage)) {
    names.insert(artifacts[position].name);
    // A dependency that is not defined counts too, as it does in TheRock.
    for (const std::string& name : artifacts[position].dependencies) {
      if (find_artifact(name) == nullptr) names.insert(name);
    }
  }
  for (const std::string& own : produced(stage)) names.erase(own);
  return names;
}

NameSet Topology::closure(NameSet names, Names Artifact::* through) const {
  for (Names left(names.begin(), names.end()); !left.empty();) {
    const Artifact* artifact = find_artifact(left.back());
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
  for (const std::string& name : names) {
    if (const Artifact* artifact = find_artifact(name)) found.push_back(artifact);
  }
  std::ranges::sort(found);
  return found;
}

Topology::Positions Topology::needed_stages(const BuildStage& stage) const {
  std::vector<bool> is_own_group(group_positions_.size());
  for (const std::string& name : stage.groups) is_own_group[group_positions_.at(name)] = true;
  std::vector<bool> is_needed(stages.size());
  const auto add_group = [&](size_t group) {
    if (is_own_group[group]) return;
    for (const size_t holder : stages_of_group_[group]) is_needed[holder] = true;
  };
  for (const ArtifactGroup* group : groups_of(stage)) {
    for (const std::string& name : group->dependencies) {
      if (group_positions_.contains(name)) add_group(group_positions_.at(name));
    }
  }
  for (const size_t artifact : reached_from(stage)) add_group(group_of_artifact_[artifact]);
  Positions needed;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (is_needed[i]) needed.push_back(i);
  }
  return needed;
}

Names Topology::needs(const BuildStage& stage) const {
  Names names;
  for (const size_t needed : needed_stages(stage)) names.push_back(stages[needed].name);
  return names;
}

Digraph Topology::stage_graph() const {
  Digraph graph;
  graph.reserve(stages.size());
  for (const BuildStage& each : stages) graph.push_back(needed_stages(each));
  return graph;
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

}  // namespace anyccl::release::topology
