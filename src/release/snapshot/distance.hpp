#pragma once

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// In commits.
struct Distance {
  size_t behind = 0;            // HEAD has them, and the stage has not.
  size_t behind_in_source = 0;  // Those of them that change the source.
  size_t ahead = 0;
};

// Nothing if its commit is not in the repository.
std::optional<Distance> distance_from_head(const Site& site, const Stage& stage);

}  // namespace anyccl::release::snapshot
