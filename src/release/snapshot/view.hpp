// A view is a copy of the repository in which a gate can build.
#pragma once

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// Makes `view` a copy of the top of the repository, with the candidates in place of their stages. Returns false if the
// repository is so large that some folders are only links, through which ".." leads back to the real stages.
bool make_view(const Layout& layout, const std::vector<const SnapshotStage*>& candidates, const fs::path& view);
// Returns the snapshots root of the view. If the real root lies outside the repository, this one lies beside the view.
fs::path root_in_view(const Layout& layout, const fs::path& view);

}  // namespace anyccl::release::snapshot
