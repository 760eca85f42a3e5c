// A project's topology and family table, as the command line names them.
#pragma once

#include "cli/release/commands.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::cli {

inline constexpr const char* kTopologyFile = "BUILD_TOPOLOGY.toml";

struct ProjectArguments {
  std::vector<Flag> flags();
  // Returns the topology that was named, or else the nearest one at or above the working folder.
  std::optional<std::string> find_topology() const;

  std::string topology;
  std::string families;
  std::string cmake_prefix;
  std::string platform = "linux";
};

class Project {
  // The topology refers to this, so it must be declared first.
  release::Findings findings_;

 public:
  // Says which findings make the constructor throw.
  enum class Strictness {
    none,
    as_therock,  // Only a value of the wrong type, as in TheRock's scripts.
    checked,     // Any error that `stage check` would report.
  };
  Project(const ProjectArguments& given, Strictness strictness);
  Project(const Project&) = delete;
  Project& operator=(const Project&) = delete;

  release::Findings& findings() { return findings_; }
  // Both throw UsageError for a name that is unknown.
  const release::topology::BuildStage& stage(const std::string& name) const;
  Names families_named(const Names& lists) const;

  release::topology::Topology topology;
  release::topology::FamilyTable families;
};

// Returns the family table, for the commands that also work without a topology.
release::topology::FamilyTable family_table(const ProjectArguments& given);

}  // namespace anyccl::cli
