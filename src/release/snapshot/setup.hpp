// The settings in force: snapshot.toml's, or on first use those that the command line and the layout give.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/site.hpp"

namespace anyccl::release::snapshot {

struct LayoutFlags {
  std::string source;
  std::string destination;
  bool whole_path = false;
};

// Refuses flags that contradict snapshot.toml. `commit` and `folder` are what is to be frozen; either may be empty.
Settings settings_in_force(const Site& site, const LayoutFlags& flags, const std::string& commit,
                           const fs::path& folder);
// For stages that exist, which know their own layout if there is no snapshot.toml.
Settings settings_of_stages(const Site& site);
// --from-dir names the source itself, or a checkout that has it at its usual place.
fs::path source_in(const Site& site, const Settings& settings, const fs::path& folder);
// From the top of the repository, as the user means it: from --repo-root, or else from the working folder.
std::string source_named(const Site& site, const std::string& given, const std::string& commit);

}  // namespace anyccl::release::snapshot
