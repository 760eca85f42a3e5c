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
// Returns the command as it must be to start in `checkout`. Programs that only the working folder has, such as a script
// that was never committed, get absolute paths.
Names command_for_checkout(Names command, const std::filesystem::path& checkout);

}  // namespace anyccl::release::bisect
