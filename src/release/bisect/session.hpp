// Decides which journal a command works on.
#pragma once

#include "release/bisect/journal.hpp"

namespace anyccl::release::bisect {

struct SessionChoice {
  std::string folder;  // By default, a folder in the cache that is named after the settings.
  bool is_fresh = false;
};

// Resumes the search that has these settings. It begins a new one if there is none, if one of its programs has changed,
// or if it was finished and the limits are the same. The settings must have gone through pin_ends().
std::unique_ptr<Journal> open_session(const BisectSettings& settings, const SessionChoice& choice, Reporter& reporter);

// Returns the search that was last started in or above `folder`, or on the clone there. `sourced` is the search whose
// script the shell has sourced, if any. That one is preferred, unless the other was started after the script was
// written.
std::optional<std::filesystem::path> find_session(const std::filesystem::path& folder,
                                                  const std::optional<std::string>& sourced);

}  // namespace anyccl::release::bisect
