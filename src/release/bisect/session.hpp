// Which journal a command means.
#pragma once

#include "release/bisect/journal.hpp"

namespace anyccl::release::bisect {

struct SessionChoice {
  std::string folder;  // By default, one in the cache that the settings decide.
  bool is_fresh = false;
};

// Resumes the search with these settings. It begins one if there is none, if one of its programs has changed, or if
// that one was finished and no more is asked of it now. The ends must have been pinned.
std::unique_ptr<Journal> open_session(const Settings& settings, const SessionChoice& choice, Reporter& reporter);

// The search that was last started in or above `folder`, or on the clone there. `sourced` is the one that the shell is
// set up for, if any; that wins, unless the other was started since it offered its commit.
std::optional<std::filesystem::path> find_session(const std::filesystem::path& folder,
                                                  const std::optional<std::string>& sourced);

}  // namespace anyccl::release::bisect
