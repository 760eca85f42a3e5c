#pragma once

#include "release/fatbin/kpack.hpp"

namespace anyccl::release::fatbin {

struct SplitRequest {
  std::string artifact;                // A folder with an artifact_manifest.txt.
  std::string output;                  // The folder that gets the new artifacts.
  std::string group;                   // NAME_COMPONENT. By default it is taken from the artifact's own name.
  std::vector<std::string> databases;  // A subset of database_names().
  std::vector<std::string> targets;    // The processors to keep; by default, all.
  KpackScheme scheme = KpackScheme::zstd;
  // Gives the same trees as kpack's split_artifacts.py. That drops empty folders and absent prefixes, leaves all links
  // in the generic artifact, and lists each prefix that has code for an architecture in that one's manifest.
  bool as_kpack_script = false;
};

struct SplitReport {
  struct Artifact {
    std::string path;
    std::string architecture;  // It is "generic" for the artifact with the host code.
    size_t code_objects = 0;
    size_t files = 0;
  };
  std::vector<Artifact> artifacts;
  size_t binaries = 0;
  // Targets that were asked for but have no code, if other code was dropped.
  std::vector<std::string> absent_targets = {};
};

// Splits an artifact into a generic one and one for each AMD architecture. The results are moved to the output folder
// only once all are written and verified, and then replace any artifacts of the same names. Throws if that would
// replace the artifact itself, or one of the `other_inputs` that the command has read.
SplitReport split_artifact(const SplitRequest& request, const std::vector<std::string>& other_inputs = {});

}  // namespace anyccl::release::fatbin
