#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

struct AliasRequest {
  bool is_for_bazel = false;  // Or else for Buck2.
  std::string name;
  std::string target;  // In the source: NAME, or FOLDER:NAME.
  std::string chosen;  // Unless the build says otherwise.
};

// A build file with NAME-dev, an alias for each stage that exists, and NAME for the one that a flag selects.
std::string aliases_text(const Site& site, const Settings& settings, const AliasRequest& request);

}  // namespace anyccl::release::snapshot
