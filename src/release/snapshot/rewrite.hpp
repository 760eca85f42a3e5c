#pragma once

#include "release/snapshot/content.hpp"
#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

// Applies the rules to the files in `folder`, for this stage. Returns a message for each rule that matched nothing.
Names apply_rules(const Site& site, const Settings& settings, const std::string& stage, const fs::path& folder,
                  Listing& files);

}  // namespace anyccl::release::snapshot
