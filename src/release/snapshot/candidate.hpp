// New stages, made in a folder of their own.
#pragma once

#include "release/snapshot/settings.hpp"
#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// What is to be frozen: the source in a commit, or `folder`.
struct Origin {
  static Origin of_commit(const Site& site, const std::string& revision);

  Metadata metadata;
  fs::path folder = {};
};

Selection selection_of(const Site& site, const Settings& settings, const fs::path& source_folder);

// Refuses if a rule or an include matches nothing.
Stage freeze(const Site& site, const Settings& settings, const Origin& origin, const std::string& name,
             const fs::path& folder);
// With its patches, and no mention of the stage that it was.
Stage copy_as(const Site& site, const Settings& settings, const Stage& original, const std::string& name,
              const fs::path& folder);

// Gives it what is not the snapshot's in the stage that it replaces, and the times of the files that stay the same.
void inherit(const Stage& candidate, const Stage& old);
void write_own_files(const Stage& candidate, const std::optional<Stage>& old);

}  // namespace anyccl::release::snapshot
