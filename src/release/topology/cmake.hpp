// Generates what CMake is told about a topology.
#pragma once

#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// Returns the features of the artifacts that the stage produces or takes in, except those that are disabled on the
// platform.
NameSet stage_features(const Topology& topology, const BuildStage& stage, const std::string& platform);

struct CMakeRequest {
  std::string prefix;
  std::string families;       // This and `dist_families` are CMake lists.
  std::string dist_families;  // The stage's filter has been applied already.
  NameSet features;
  bool manylinux = false;
  bool for_shell = true;             // If set, lists are put in double quotes, as TheRock does.
  std::string comment_subject = {};  // If this is set, the arguments include comments and blank lines.
};

Names cmake_arguments(const CMakeRequest& request);

// Returns a CMake script with the variables that the module AnycclStages reads.
std::string cmake_variables(const Topology& topology, const FamilyTable& families, const std::string& platform);

}  // namespace anyccl::release::topology
