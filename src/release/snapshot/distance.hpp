#pragma once

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// How far a stage's commit is from HEAD, counted in commits.
struct Distance {
  size_t behind = 0;            // Commits that HEAD has and the stage lacks.
  size_t behind_in_source = 0;  // Those of them that change the source.
  size_t ahead = 0;
};

// Returns nothing if the stage's commit is not in the repository.
std::optional<Distance> distance_from_head(const Layout& layout, const SnapshotStage& stage);

}  // namespace anyccl::release::snapshot
