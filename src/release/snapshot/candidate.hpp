// Makes candidates. A candidate is a new stage, which is built in a work folder before it replaces the old one.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// What is to be frozen: the source in a commit, or else in `folder`.
struct Origin {
  static Origin of_commit(const Layout& layout, const std::string& revision);

  Metadata metadata;
  fs::path folder = {};
};

FileSelection selection_of(const Layout& layout, const SnapshotSettings& settings, const fs::path& source_folder);

// Copies the source into `folder` and applies the rewrite rules. Throws if a rule or an include matches nothing.
SnapshotStage freeze(const Layout& layout, const SnapshotSettings& settings, const Origin& origin,
                     const std::string& name, const fs::path& folder);
// Copies a stage with its patches, and replaces every mention of its old name with the new one.
SnapshotStage copy_as(const Layout& layout, const SnapshotSettings& settings, const SnapshotStage& original,
                      const std::string& name, const fs::path& folder);

// Carries over from the stage that is being replaced its foreign files, and the times of the files that have not
// changed.
void inherit(const SnapshotStage& candidate, const SnapshotStage& old);
void write_own_files(const SnapshotStage& candidate, const std::optional<SnapshotStage>& old);

}  // namespace anyccl::release::snapshot
