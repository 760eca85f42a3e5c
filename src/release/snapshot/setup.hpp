// Works out the settings in force. They come from snapshot.toml, or on first use from the command line and the layout.
#pragma once

#include "release/snapshot/layout.hpp"
#include "release/snapshot/settings.hpp"

namespace anyccl::release::snapshot {

struct PathFlags {
  std::string source;
  std::string destination;
  bool whole_path = false;
};

// Throws if the flags contradict snapshot.toml. `commit` and `folder` are what is to be frozen, and either may be
// empty.
SnapshotSettings settings_in_force(const Layout& layout, const PathFlags& flags, const std::string& commit,
                                   const fs::path& folder);
// Returns the settings for existing stages. Without a snapshot.toml, the source and destination come from their
// records.
SnapshotSettings settings_of_stages(const Layout& layout);
// Returns the source folder for --from-dir, which names either the source itself or a checkout that has it at its usual
// place.
fs::path source_in(const Layout& layout, const SnapshotSettings& settings, const fs::path& folder);
// Returns the value of --source as a path from the top of the repository. The user may mean it relative to --repo-root,
// the working folder or the top, and the first of those that exists is taken.
std::string source_named(const Layout& layout, const std::string& given, const std::string& commit);

}  // namespace anyccl::release::snapshot
