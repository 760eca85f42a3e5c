// Finds the places where a snapshot still refers to the live source tree, and so is not really frozen.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

struct Reference {
  std::string path;  // Relative to the destination.
  size_t line = 0;   // 0 for a symbolic link.
  std::string target;
  // If false, the reference leads to nothing, because the snapshot lacks its target or has moved away from it.
  bool is_live = true;
};

// Searches links, #include lines and build files. Paths are resolved as if the stage were in its final place.
std::vector<Reference> find_live_references(const Layout& layout, const SnapshotSettings& settings,
                                            const SnapshotStage& stage);

}  // namespace anyccl::release::snapshot
