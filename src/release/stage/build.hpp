// Runs one job of a staged build: it fetches, configures, builds, splits, packs and pushes.
#pragma once

#include "release/artifact/tar.hpp"
#include "release/store/push.hpp"
#include "release/topology/families.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::stage {

struct BuildRequest {
  std::string stage;
  std::string platform;
  Names families;  // The job's own families. A generic stage has none.
  Names dist_families;
  std::string source_folder;
  std::string build_folder;
  Names cmake_arguments;
  Names excluded_artifacts;   // These are neither fetched nor pushed.
  std::string module_folder;  // Where AnycclStagesConfig.cmake is.
  artifact::Compression compression = {};
  store::PushOptions push = {};
};

// CMake's output goes to standard error.
std::vector<store::Pushed> build_stage(const topology::Topology& topology, const topology::FamilyTable& families,
                                       const BuildRequest& request, store::WritableStore& store, Reporter& reporter);

}  // namespace anyccl::release::stage
