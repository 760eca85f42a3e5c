// The settings that would have given stages which something else has written.
#pragma once

#include "release/snapshot/setup.hpp"

namespace anyccl::release::snapshot {

Settings infer_settings(const Site& site, const LayoutFlags& flags, const Names& stages);

// The one that its metadata names, if that is in the repository.
std::optional<std::string> commit_of_stage(const Site& site, const std::string& stage);
// Whether a string of a build file, with its quotes, is that stage's -I flag or one of the two words of it.
bool is_include_flag_of(const std::string& stage, std::string_view string);

}  // namespace anyccl::release::snapshot
