// The settings that would have given stages which something else has written.
#pragma once

#include "release/snapshot/setup.hpp"

namespace anyccl::release::snapshot {

Settings infer_settings(const Site& site, const LayoutFlags& flags, const Names& stages);

// The longest end of `source` that is a folder of the stage.
std::string destination_for(const fs::path& stage, std::string_view source);
// Whether the tokens of a build file differ as create_snapshot.py makes them: by its flags, and by an alias in place of
// the version selector.
bool are_edits_of_script(const Names& before, const Names& after);
// The one that its metadata names, if that is in the repository.
std::optional<std::string> commit_of_stage(const Site& site, const std::string& stage);
// Whether a string of a build file, with its quotes, is that stage's -I flag or one of the two words of it.
bool is_include_flag_of(const std::string& stage, std::string_view string);

}  // namespace anyccl::release::snapshot
