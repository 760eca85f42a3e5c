#pragma once

#include "release/snapshot/content.hpp"
#include "release/snapshot/layout.hpp"
#include "release/snapshot/settings.hpp"

namespace anyccl::release::snapshot {

struct Rewriting {
  Names misses;                        // A message for each rule that matched nothing.
  std::map<std::string, Names> named;  // See StageRecord::named.
};

// Applies the rewrite rules to the files in `folder`, for this stage, and updates their hashes in `files`.
Rewriting apply_rules(const Layout& layout, const SnapshotSettings& settings, const std::string& stage,
                      const fs::path& folder, FileListing& files);

}  // namespace anyccl::release::snapshot
