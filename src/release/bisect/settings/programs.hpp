// The files that a search depends on: results from before one changed say nothing of now.
#pragma once

#include <map>

#include "release/bisect/settings/settings.hpp"

namespace anyccl::release::bisect {

// The hash of each file's content, by its path.
using Programs = std::map<std::string, std::string>;

// The programs, scripts and sources that a command names, as far as its text tells without a shell to run it.
Programs programs_named_in(const Names& command);
// Of the test, --build and --rebuild.
Programs programs_of(const Settings& settings);
bool is_binary(const std::filesystem::path& path);

}  // namespace anyccl::release::bisect
