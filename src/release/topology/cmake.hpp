// What CMake is told about a topology.
#pragma once

#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::topology {

// Those of what it produces and takes in, but for what is disabled on the platform.
NameSet stage_features(const Topology& topology, const Stage& stage, const std::string& platform);

struct CMakeRequest {
  std::string prefix;
  std::string families;       // A CMake list, as are the next.
  std::string dist_families;  // Already filtered.
  NameSet features;
  bool manylinux = false;
  bool for_shell = true;             // Lists are then in double quotes, as TheRock has them.
  std::string comment_subject = {};  // If there is one, comments and blank lines are among the arguments.
};

Names cmake_arguments(const CMakeRequest& request);

// The variables that the module AnycclStages includes.
std::string cmake_variables(const Topology& topology, const FamilyTable& families, const std::string& platform);

}  // namespace anyccl::release::topology
