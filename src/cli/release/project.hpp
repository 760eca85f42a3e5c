// A project's topology and family table, as the command line names them.
#pragma once

#include "cli/release/commands.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::cli {

inline constexpr const char* kTopologyFile = "BUILD_TOPOLOGY.toml";

struct ProjectArguments {
  std::vector<Flag> flags();
  // The one named, or else the nearest at or above the working folder.
  std::optional<std::string> find_topology() const;

  std::string topology;
  std::string families;
  std::string cmake_prefix;
  std::string platform = "linux";
};

class Project {
  // The topology points to it.
  release::Findings findings_;

 public:
  // What stops the reading.
  enum class Rigour {
    none,
    as_therock,  // A value of the wrong type.
    checked,     // Any error that `stage check` would report.
  };
  Project(const ProjectArguments& given, Rigour rigour);
  Project(const Project&) = delete;
  Project& operator=(const Project&) = delete;

  release::Findings& findings() { return findings_; }
  // Both throw UsageError for a name that is unknown.
  const release::topology::Stage& stage(const std::string& name) const;
  Names families_named(const Names& lists) const;

  release::topology::Topology topology;
  release::topology::FamilyTable families;
};

// For the commands that also work with no topology at hand.
release::topology::FamilyTable family_table(const ProjectArguments& given);

}  // namespace anyccl::cli
