// Finds the programs and scripts that a search runs. If one of them changes, the earlier results are no longer valid.
#pragma once

#include <map>

#include "release/bisect/settings/settings.hpp"

namespace anyccl::release::bisect {

// Maps each file's path to the hash of its content.
using Programs = std::map<std::string, std::string>;

// Returns the programs, scripts and sources that a command names, as far as its text shows without running a shell.
Programs programs_named_in(const Names& command);
// Returns those that the test, --build and --rebuild name.
Programs programs_of(const BisectSettings& settings);
bool is_binary(const std::filesystem::path& path);

}  // namespace anyccl::release::bisect
