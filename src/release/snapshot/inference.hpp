// Infers the settings that would have produced these stages, which another tool has written.
#pragma once

#include "release/snapshot/setup.hpp"

namespace anyccl::release::snapshot {

SnapshotSettings infer_settings(const Layout& layout, const PathFlags& flags, const Names& stages);

// What the source has now that a stage lacks, apart from what the settings exclude.
struct SourceGap {
  Names taken;     // What the next snapshot would add. A folder that is new as a whole ends with a slash.
  Names left_out;  // The top-level entries that no include names.
};

// In both functions, `folder` is a stage's destination folder.
SourceGap gap_to_source(const Layout& layout, const SnapshotSettings& settings, const fs::path& folder);
// Changes an inferred selection so that it takes the stage's top-level entries, and excludes nothing that it holds.
void fit_selection(const fs::path& folder, SnapshotSettings& settings);

// Returns the longest suffix of the path `source` that exists as a folder in the stage.
std::string destination_for(const fs::path& stage, std::string_view source);
// Returns whether a build file's tokens differ only by the edits that create_snapshot.py makes. It adds compiler flags,
// and puts an alias in place of the version selector.
bool are_edits_of_script(const Names& before, const Names& after);
// Returns the commit that the stage's metadata names, if the repository has it.
std::optional<std::string> commit_of_stage(const Layout& layout, const std::string& stage);
// Returns whether a quoted string of a build file is that stage's -I flag, or one of the two words in `-I PATH`.
bool is_include_flag_of(const std::string& stage, std::string_view string);

}  // namespace anyccl::release::snapshot
