// The model of TheRock's BUILD_TOPOLOGY.toml, in which stages build groups of artifacts from sets of sources.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "release/input/toml_table.hpp"
#include "release/topology/digraph.hpp"

namespace anyccl::release::topology {

struct Entity {
  std::string name;
  TomlTable source;  // The table that it was read from, which gives findings their lines.
};

struct ExternalSource {
  std::string name;
  std::string origin;
  std::string commit;
  std::string path;
  TomlTable source;
};

struct SourceSet : Entity {
  Names submodules;
  std::vector<ExternalSource> external_sources;
  Names disabled_platforms;
  Names path_prefixes;
};

struct BuildStage : Entity {
  bool is_per_arch() const { return type == "per-arch"; }

  std::string description;
  std::string type;
  Names groups;
};

struct ArtifactGroup : Entity {
  std::string type;
  Names dependencies;
  Names source_sets;
  std::string family_filter;
};

struct Artifact : Entity {
  bool is_target_specific() const { return type == "target-specific"; }
  // Returns whether a stage's CMake arguments leave its feature off on this platform.
  bool is_disabled_on(const std::string& system) const {
    return has(disabled_platforms, system) || platforms_needing_flags.contains(system);
  }
  // Returns whether a build on this platform must produce it.
  bool is_expected_on(const std::string& system) const;

  std::string group;
  std::string type;
  Names dependencies;
  std::string feature;
  std::string platform;
  Names disabled_platforms;
  std::map<std::string, std::string> platforms_needing_flags;
  Names disabled_processors;
  Names python_requires;
  Names split_databases;
  Names test_artifacts;
};

using NameSet = std::set<std::string>;

// Lists keep the order of the file. A reference to a name that does not exist is ignored.
struct Topology {
  // Must be called once the lists are complete, and before any other function.
  void build_index();

  // Each returns null if there is nothing of that name.
  const ArtifactGroup* find_group(const std::string& name) const;
  const Artifact* find_artifact(const std::string& name) const;
  // Throws if no stage has this name.
  const BuildStage& stage(const std::string& name) const;
  std::vector<const ArtifactGroup*> groups_of(const BuildStage& stage) const;
  // Returns the first stage that lists the artifact's group, or null.
  const BuildStage* producer(const Artifact& artifact) const;

  NameSet produced(const BuildStage& stage) const;
  NameSet inbound(const BuildStage& stage) const;
  // Returns the names, with all artifacts that they reach transitively through the member list `through`.
  NameSet closure(NameSet names, Names Artifact::* through) const;
  std::vector<const Artifact*> artifacts_named(const NameSet& names) const;
  // Returns the other stages that hold a group which this one depends on, or produce an artifact that it takes in.
  Names needs(const BuildStage& stage) const;
  // Returns that for all stages, by their positions in `stages`.
  Digraph stage_graph() const;

  std::vector<const SourceSet*> sources(const BuildStage& stage, const std::string& platform) const;
  Names python_requires(const BuildStage& stage) const;
  // Returns the families that match a filter of one of the stage's groups, or nothing if the stage has no filter.
  std::optional<Names> filter_families(const BuildStage& stage, const Names& families) const;

  std::string file;
  std::vector<SourceSet> source_sets;
  std::vector<BuildStage> stages;
  std::vector<ArtifactGroup> groups;
  std::vector<Artifact> artifacts;

  // These come from the table [anyccl], which TheRock's scripts ignore.
  std::string cmake_prefix = "THEROCK";
  std::string families_file;
  std::string tests_file;

 private:
  using Positions = std::vector<size_t>;

  Positions artifacts_in(const Names& group_names) const;
  // Returns the artifacts of the stage's groups and of those that they depend on, with all that these need.
  Positions reached_from(const BuildStage& stage) const;
  Positions needed_stages(const BuildStage& stage) const;

  // The index holds positions in the lists. A group that is named but not defined has a position beyond its list.
  std::unordered_map<std::string, size_t> group_positions_;
  std::unordered_map<std::string, size_t> artifact_positions_;
  std::vector<Positions> artifacts_of_group_;
  std::vector<Positions> stages_of_group_;
  Positions group_of_artifact_;
  Digraph artifact_graph_;
};

// `findings` must outlive the result.
Topology read_topology(const std::string& path, Findings& findings);

inline const Names kPlatforms = {"linux", "windows"};

}  // namespace anyccl::release::topology
