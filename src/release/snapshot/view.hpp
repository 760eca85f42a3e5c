// A stand-in for the repository, in which a gate can build.
#pragma once

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Makes `view` like the top of the repository, with copies of the candidates in their stages' places. Returns false if
// the repository is so large that some folders are only links, through which ".." leads back to the real stages.
bool make_view(const Site& site, const std::vector<const Stage*>& candidates, const fs::path& view);
// Beside the view, if the real one lies outside the repository.
fs::path root_in_view(const Site& site, const fs::path& view);

}  // namespace anyccl::release::snapshot
