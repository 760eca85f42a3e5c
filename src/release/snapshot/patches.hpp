// Hand patches: showing them, and taking them to a new snapshot.
#pragma once

#include <cstdint>

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// For each patch its diff in git's format, with the source's paths; nothing if the original cannot be found.
std::vector<std::optional<std::string>> diffs_of(const Site& site, const Settings& settings, const Stage& stage,
                                                 const std::vector<Patch>& patches);

enum class Fate : uint8_t { contained, reapplied, would_apply, conflicts };

// What becomes of each of the old stage's patches in the candidate. Those that merge are written, if they are standing
// or with `reapply`.
std::vector<Fate> carry_patches(const Site& site, const Settings& settings, const Stage& old,
                                const std::vector<Patch>& patches, Stage& candidate, bool reapply);

}  // namespace anyccl::release::snapshot
