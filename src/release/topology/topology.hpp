// TheRock's BUILD_TOPOLOGY.toml: stages build groups of artifacts from sets of sources.
#pragma once

#include <map>
#include <set>

#include "release/input/toml_table.hpp"

namespace anyccl::release::topology {

struct Entity {
  std::string name;
  TomlTable source;  // For the places of faults.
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

struct Stage : Entity {
  bool is_per_arch() const { return type == "per-arch"; }

  std::string description;
  std::string type;
  Names groups;
};

struct Group : Entity {
  std::string type;
  Names dependencies;
  Names source_sets;
  std::string family_filter;
};

struct Artifact : Entity {
  bool is_target_specific() const { return type == "target-specific"; }
  // Whether a stage's arguments leave its feature off.
  bool is_disabled_on(const std::string& system) const {
    return has(disabled_platforms, system) || platforms_needing_flags.contains(system);
  }
  // Whether a build there must have it.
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

// Lists keep the order of the file. Names that nothing has are passed over.
struct Topology {
  // Refuses a name that no stage has.
  const Stage& stage(const std::string& name) const;
  std::vector<const Group*> groups_of(const Stage& stage) const;
  // The first that lists the artifact's group, or null.
  const Stage* producer(const Artifact& artifact) const;

  NameSet produced(const Stage& stage) const;
  NameSet inbound(const Stage& stage) const;
  // With all that they lead to through the list given.
  NameSet closure(NameSet names, Names Artifact::* through) const;
  std::vector<const Artifact*> artifacts_named(const NameSet& names) const;
  // The other stages that hold a group it depends on, or produce an artifact that it takes in.
  Names needs(const Stage& stage) const;
  // Each after those it needs. Refuses a cycle.
  std::vector<const Stage*> build_order() const;

  std::vector<const SourceSet*> sources(const Stage& stage, const std::string& platform) const;
  Names python_requires(const Stage& stage) const;
  // Those that a family filter of the stage's groups finds; nothing if it has no filter.
  std::optional<Names> filter_families(const Stage& stage, const Names& families) const;

  std::string file;
  std::vector<SourceSet> source_sets;
  std::vector<Stage> stages;
  std::vector<Group> groups;
  std::vector<Artifact> artifacts;

  // From the table [anyccl], which TheRock's scripts pass over.
  std::string cmake_prefix = "THEROCK";
  std::string families_file;
  std::string tests_file;
};

// `findings` must outlive the result.
Topology read_topology(const std::string& path, Findings& findings);

// Each starts and ends with the same name.
std::vector<Names> find_cycles(const Names& nodes, const std::map<std::string, Names>& edges);

inline const Names kPlatforms = {"linux", "windows"};

}  // namespace anyccl::release::topology
