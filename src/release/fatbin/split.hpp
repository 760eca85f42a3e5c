#pragma once

#include "release/fatbin/kpack.hpp"

namespace anyccl::release::fatbin {

struct SplitRequest {
  std::string artifact;                // A folder with an artifact_manifest.txt.
  std::string output;                  // The folder that gets the new ones.
  std::string group;                   // "name_component"; by default, from the artifact's own name.
  std::vector<std::string> databases;  // Of database_names().
  std::vector<std::string> targets;    // The processors to keep; by default, all.
  KpackScheme scheme = KpackScheme::zstd;
};

struct SplitReport {
  struct Artifact {
    std::string path;
    std::string architecture;  // Or "generic".
    size_t code_objects = 0;
    size_t files = 0;
  };
  std::vector<Artifact> artifacts;
  size_t binaries = 0;
  std::vector<std::string> absent_targets = {};  // Wanted in vain, while other code was left out.
};

// Nothing is in its place until all has been written and checked. Artifacts of the same names are then replaced.
SplitReport split_artifact(const SplitRequest& request);

}  // namespace anyccl::release::fatbin
