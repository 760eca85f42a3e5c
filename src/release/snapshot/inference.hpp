// Infers the settings that would have produced these stages, which another tool has written.
#pragma once

#include "release/snapshot/setup.hpp"

namespace anyccl::release::snapshot {

SnapshotSettings infer_settings(const Layout& layout, const PathFlags& flags, const Names& stages);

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
