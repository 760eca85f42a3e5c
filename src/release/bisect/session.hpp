// Which journal a command means.
#pragma once

#include "release/bisect/journal.hpp"

namespace anyccl::release::bisect {

struct SessionChoice {
  std::string folder;  // By default, one in the cache that the settings decide.
  bool is_fresh = false;
};

// Resumes the search with these settings, or begins one if there is none, or if that one was finished and no more is
// asked of it now. The ends must have been pinned.
std::unique_ptr<Journal> open_session(const Settings& settings, const SessionChoice& choice, Reporter& reporter);

// The search that was last started in or above `folder`, or on the clone there.
std::optional<std::filesystem::path> find_session(const std::filesystem::path& folder);

}  // namespace anyccl::release::bisect
