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

// Returns whether the test gets a checkout of each commit, which is costly in a large repository. It does if the search
// needs one anyway, or if the command or one of its scripts mentions the variable that names the checkout.
bool test_needs_source(const BisectSettings& settings);
// Returns the paths of the existing scripts that a command runs, as it spells them. Binaries and the arguments of a
// program are left out, because they may be what the user has built from another commit.
Names scripts_run_by(const Names& command);

}  // namespace anyccl::release::bisect
