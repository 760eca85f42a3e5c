#include "release/topology/check.hpp"

#include "release/fatbin/databases.hpp"
#include "release/support/error.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;
using enum Severity;

struct NameIndex {
  explicit NameIndex(Names all) : names(std::move(all)) {
    for (size_t i = 0; i < names.size(); ++i) positions[names[i]] = i;
  }

  Names names;
  std::unordered_map<std::string, size_t> positions;
};

class Checker {
 public:
  Checker(const Topology& topology, const FamilyTable& families) : topology_(topology), families_(families) {}

  void run() {
    for (const SourceSet& set : topology_.source_sets) check(set);
    for (const BuildStage& stage : topology_.stages) check(stage);
    for (const ArtifactGroup& group : topology_.groups) check(group);
    for (const Artifact& artifact : topology_.artifacts) check(artifact);
    check_cycles(topology_.groups, "artifact_group_deps", "groups", graph_of(topology_.groups, groups_));
    check_cycles(topology_.artifacts, "artifact_deps", "artifacts", graph_of(topology_.artifacts, artifacts_));
    check_cycles(topology_.stages, "artifact_groups", "stages", topology_.stage_graph());
  }

 private:
  void check_name(const TomlTable& source, const std::string& name) const {
    if (!entity_name_.is_found_in(name))
      source.report(error, concat("the name '", name, "' must be of a-z and 0-9, joined by single hyphens"));
  }

  void check_capitals(const TomlTable& source, const char* key, const std::string& name) const {
    if (!name.empty() && !feature_name_.is_found_in(name))
      source.report(error, concat("'", name, "' must be of A-Z and 0-9, joined by single underscores"), key);
  }

  static void check_choices(const TomlTable& source, const char* key, const Names& given, const Names& choices,
                            Severity severity = error) {
    for (const std::string& item : given) {
      if (!has(choices, item))
        source.report(severity, concat(key, " has '", item, "'; expected ", base::join(choices, " or ")), key, item);
    }
  }

  static void check_references(const TomlTable& source, const char* key, const Names& given, const NameIndex& known,
                               const char* kind, Severity severity = error) {
    for (const std::string& name : given) {
      if (!known.positions.contains(name))
        source.report(severity, concat("unknown ", kind, " '", name, "'", suggest(name, known.names)), key, name);
    }
  }

  template <class Item>
  static Digraph graph_of(const std::vector<Item>& items, const NameIndex& index) {
    Digraph graph;
    for (const Item& item : items) {
      std::vector<size_t>& edges = graph.emplace_back();
      for (const std::string& name : item.dependencies) {
        if (index.positions.contains(name)) edges.push_back(index.positions.at(name));
      }
    }
    return graph;
  }

  template <class Item>
  static void check_cycles(const std::vector<Item>& items, const char* key, const char* kind, const Digraph& graph) {
    const DepthFirstSearch search = search_depth_first(graph);
    for (const std::vector<size_t>& cycle : search.cycles) {
      Names names;
      std::ranges::transform(cycle, std::back_inserter(names), [&](size_t node) { return items[node].name; });
      items[cycle[0]].source.report(error, concat("a cycle of ", kind, ": ", base::join(names, " -> ")), key, names[1]);
    }
  }

  static bool stays_inside(const std::string& path) {
    return !path.empty() && !path.starts_with('/') && !has(base::split(path, '/'), "..");
  }

  void claim(const SourceSet& set, const TomlTable& source, const char* key, const std::string& item) {
    const std::string bare = item.substr(0, item.find_last_not_of('/') + 1);
    const std::string& owner = owners_.try_emplace({key, bare}, set.name).first->second;
    if (owner != set.name) source.report(error, concat("'", item, "' is in the source set ", owner, " too"), key, item);
  }

  void check(const SourceSet& set) {
    check_name(set.source, set.name);
    check_choices(set.source, "disable_platforms", set.disabled_platforms, kPlatforms);
    for (const std::string& submodule : set.submodules) claim(set, set.source, "submodules", submodule);
    for (const std::string& prefix : set.path_prefixes) {
      claim(set, set.source, "path_prefixes", prefix);
      if (!stays_inside(prefix))
        set.source.report(error, concat("'", prefix, "' must be a relative path without .."), "path_prefixes", prefix);
    }
    for (const auto& [name, origin, commit, path, source] : set.external_sources) {
      if (name.empty() || origin.empty() || commit.empty() || path.empty())
        source.report(error, "an external source needs a name, an origin, a commit and a path");
      if (!name.empty()) check_name(source, name);
      if (path.empty()) continue;
      claim(set, source, "path", path);
      Names steps = base::split(path, '/');
      std::erase_if(steps, [](const std::string& step) { return step.empty() || step == "."; });
      if (!stays_inside(path) || steps.size() < 2 || steps[0] != "optional-sources")
        source.report(error, concat("the path '", path, "' must lie below optional-sources/"), "path");
    }
  }

  void check(const BuildStage& stage) {
    check_name(stage.source, stage.name);
    check_choices(stage.source, "type", {stage.type}, {"generic", "per-arch"});
    check_references(stage.source, "artifact_groups", stage.groups, groups_, "group");
    for (const ArtifactGroup* group : topology_.groups_of(stage)) {
      const auto report = [&](Severity severity, const std::string& what) {
        stage.source.report(severity, concat("the group ", group->name, what), "artifact_groups", group->name);
      };
      const std::string& first = stage_of_group_.try_emplace(group->name, stage.name).first->second;
      if (first != stage.name) report(error, " is in two stages: " + first + " builds it too");
      if (stage.is_per_arch() && group->type == "generic")
        report(error, " is generic, but this stage is per-arch: each family's job would build it again");
      if (stage.type == "generic" && group->type == "per-arch")
        report(warning, " is per-arch, but this stage is generic and runs once");
    }
  }

  void check(const ArtifactGroup& group) {
    check_name(group.source, group.name);
    check_choices(group.source, "type", {group.type}, {"generic", "per-arch"});
    check_references(group.source, "artifact_group_deps", group.dependencies, groups_, "group");
    check_references(group.source, "source_sets", group.source_sets, source_sets_, "source set");
    if (!stage_of_group_.contains(group.name))
      group.source.report(error, "the group is in no stage, so nothing builds its artifacts");
    if (!group.family_filter.empty()) check_filter(group);
  }

  void check_filter(const ArtifactGroup& group) const {
    constexpr const char* kKey = "restrict_dist_families_regex";
    std::optional<Regex> filter;
    try {
      filter.emplace(group.family_filter);
    } catch (const ReleaseError& invalid) {
      return group.source.report(error, concat("a bad regex: ", invalid.what()), kKey);
    }
    Names admitted = names_of(families_.families);
    std::erase_if(admitted, [&](const std::string& family) { return !filter->is_found_in(family); });
    if (admitted.empty() && !families_.families.empty())
      return group.source.report(error, "the filter admits no GPU family", kKey);

    // AMD's data-centre GPUs are the dcgpu families, and most of the gfx9 series.
    Names integrated = admitted;
    std::erase_if(integrated, [&](const std::string& family) { return !families_.has_integrated_gpu(family); });
    const bool is_for_data_centres =
        group.family_filter.find("dcgpu") != std::string::npos || group.family_filter.find("gfx9") != std::string::npos;
    if (is_for_data_centres && !integrated.empty()) {
      group.source.report(warning, "this data-centre filter admits an integrated GPU: " + base::join(integrated, ", "),
                          kKey);
    }
  }

  // TheRock's CMake declares a stage's features group by group, and each must be declared before its users.
  void check_order(const Artifact& artifact) const {
    const BuildStage* stage = topology_.producer(artifact);
    const auto position = [&](const Artifact& each) {
      return std::pair(std::ranges::find(stage->groups, each.group), &each);
    };
    for (const std::string& name : artifact.dependencies) {
      const Artifact* other = topology_.find_artifact(name);
      if (other == nullptr || stage == nullptr || topology_.producer(*other) != stage ||
          position(*other) <= position(artifact))
        continue;
      artifact.source.report(warning, name + " comes after its user in the stage, which TheRock's CMake refuses",
                             "artifact_deps", name);
    }
  }

  void check(const Artifact& artifact) {
    const TomlTable& source = artifact.source;
    check_name(source, artifact.name);
    check_choices(source, "type", {artifact.type}, {"target-neutral", "target-specific"});
    if (source.has("feature_name")) check_capitals(source, "feature_name", artifact.feature);
    check_capitals(source, "feature_group", source.text("feature_group").value_or(""));
    if (!artifact.platform.empty()) check_choices(source, "platform", {artifact.platform}, kPlatforms);
    check_choices(source, "disable_platforms", artifact.disabled_platforms, kPlatforms);
    for (const auto& [platform, flag] : artifact.platforms_needing_flags) {
      check_choices(source, "disable_platforms_if_flags_not_set", {platform}, kPlatforms);
      check_capitals(source, "disable_platforms_if_flags_not_set", flag);
    }
    check_choices(source, "disable_processors", artifact.disabled_processors, {"x86_64", "aarch64", "ppc64le"});
    check_choices(source, "split_databases", artifact.split_databases, fatbin::database_names(), warning);

    if (artifact.group.empty()) {
      source.report(warning, "it has no artifact_group, so no stage builds it");
    } else {
      check_references(source, "artifact_group", {artifact.group}, groups_, "group");
    }
    check_references(source, "artifact_deps", artifact.dependencies, artifacts_, "artifact");
    check_references(source, "test_artifacts", artifact.test_artifacts, artifacts_, "artifact", warning);
    check_order(artifact);
    const std::string& first = artifact_of_feature_.try_emplace(artifact.feature, artifact.name).first->second;
    if (first != artifact.name)
      source.report(error, concat("duplicate feature ", artifact.feature, ": ", first, " has it too"), "feature_name");
  }

  const Topology& topology_;
  const FamilyTable& families_;
  NameIndex source_sets_{names_of(topology_.source_sets)};
  NameIndex groups_{names_of(topology_.groups)};
  NameIndex artifacts_{names_of(topology_.artifacts)};
  Regex entity_name_{"^[a-z0-9]+(-[a-z0-9]+)*$"};
  Regex feature_name_{"^[A-Z0-9]+(_[A-Z0-9]+)*$"};
  std::map<std::pair<std::string, std::string>, std::string> owners_;
  std::map<std::string, std::string> stage_of_group_;
  std::map<std::string, std::string> artifact_of_feature_;
};

}  // namespace

void check_topology(const Topology& topology, const FamilyTable& families) { Checker(topology, families).run(); }

}  // namespace anyccl::release::topology
