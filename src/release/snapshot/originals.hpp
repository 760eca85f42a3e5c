// Recovers what a stage's patched files were before they were patched.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Returns the originals by path. Each is looked up in the clone by its hash, or else derived again from the source
// commit with the current rules. A file for which both fail is left out.
std::map<std::string, std::string> find_originals(const Layout& layout, const SnapshotSettings& settings,
                                                  const SnapshotStage& stage, const std::vector<Patch>& patches);

}  // namespace anyccl::release::snapshot
