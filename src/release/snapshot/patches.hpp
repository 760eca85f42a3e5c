// Shows hand patches, and carries them over to a new snapshot.
#pragma once

#include <cstdint>

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Returns each patch as a diff in git's format, with the source's paths. An entry is empty if the original cannot be
// found.
std::vector<std::optional<std::string>> diffs_of(const Layout& layout, const SnapshotSettings& settings,
                                                 const SnapshotStage& stage, const std::vector<Patch>& patches);

enum class PatchOutcome : uint8_t { contained, reapplied, would_apply, conflicts };

// Returns what becomes of each of the old stage's patches in the candidate. A patch that merges is written to the
// candidate if it is a standing one, or if `reapply` is set.
std::vector<PatchOutcome> carry_patches(const Layout& layout, const SnapshotSettings& settings,
                                        const SnapshotStage& old, const std::vector<Patch>& patches,
                                        SnapshotStage& candidate, bool reapply);

}  // namespace anyccl::release::snapshot
