// The names by which people know the parts of an artifact, such as rocBLAS for blas.
#pragma once

#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// The project in a name, or in a path such as projects/hip/src/x.cpp.
std::string project_in(std::string_view path);

class Projects {
 public:
  // Reads artifact_subprojects.json and project_mappings.json, if they lie beside the topology or in its build_tools/.
  // The first may also be in `build_folder`, which then wins.
  explicit Projects(const Topology& topology, const std::string& build_folder = "");

  // By a project's name in any case, or by a path. Null if it is unknown.
  const Artifact* artifact_of(const std::string& project) const;
  // Refuses unless it knows them all.
  void expect(const Names& projects) const;
  NameSet features(const Names& projects, const std::string& platform) const;
  // The stages that build them, their tests, and all that those stages need.
  NameSet needed_stages(const Names& projects) const;
  NameSet aliases_of(const Artifact& artifact) const;

 private:
  const Topology& topology_;
  std::map<std::string, Names> subprojects_;
  std::map<std::string, std::string> artifacts_by_alias_;
  std::map<std::string, std::string> features_by_alias_;
};

}  // namespace anyccl::release::topology
