// Maps the names by which people know the parts of an artifact, such as rocBLAS, to that artifact.
#pragma once

#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// Returns the project's name, given that name or a path such as projects/hip/src/x.cpp.
std::string project_in(std::string_view path);

class SubprojectIndex {
 public:
  // Reads artifact_subprojects.json and project_mappings.json, if they lie beside the topology or in its build_tools/.
  // The first may also be in `build_folder`, and that copy is preferred.
  explicit SubprojectIndex(const Topology& topology, const std::string& build_folder = "");

  // Looks up a project's name, in any case, or a path. Returns null if it is unknown.
  const Artifact* artifact_of(const std::string& project) const;
  // Throws if any of the projects is unknown.
  void expect(const Names& projects) const;
  NameSet features(const Names& projects, const std::string& platform) const;
  // Returns the stages that build the projects and their tests, and all that those stages need.
  NameSet needed_stages(const Names& projects) const;
  NameSet aliases_of(const Artifact& artifact) const;
  // Returns the files that were read.
  const Names& files() const { return files_; }

 private:
  const Topology& topology_;
  Names files_;
  std::map<std::string, Names> subprojects_;
  std::map<std::string, std::string> artifacts_by_alias_;
  std::map<std::string, std::string> features_by_alias_;
};

}  // namespace anyccl::release::topology
