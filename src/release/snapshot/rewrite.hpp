#pragma once

#include "release/snapshot/content.hpp"
#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

struct Rewriting {
  Names misses;                        // A message for each rule that matched nothing.
  std::map<std::string, Names> named;  // As in a Record.
};

// To the files in `folder`, for this stage.
Rewriting apply_rules(const Site& site, const Settings& settings, const std::string& stage, const fs::path& folder,
                      Listing& files);

}  // namespace anyccl::release::snapshot
