#pragma once

#include "release/snapshot/layout.hpp"
#include "release/snapshot/settings.hpp"

namespace anyccl::release::snapshot {

struct AliasRequest {
  bool is_for_bazel = false;  // Otherwise it is for Buck2.
  std::string name;
  std::string target;  // The library in the source, as NAME or FOLDER:NAME.
  std::string chosen;  // The version that is used unless the build chooses another.
};

// Returns a build file with the aliases NAME-dev, one for each stage that exists, and NAME for the one that a flag
// selects.
std::string aliases_text(const Layout& layout, const SnapshotSettings& settings, const AliasRequest& request);

}  // namespace anyccl::release::snapshot
