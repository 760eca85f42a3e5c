// The commits that a search is among.
#pragma once

#include "release/bisect/range/history.hpp"
#include "release/bisect/settings/settings.hpp"

namespace anyccl::release::bisect {

struct Range {
  std::vector<Commit> commits;  // From the old end to the new.
  std::string repository = {};  // As --repo takes it; empty for versions.
  std::string github = {};      // Whose runs have the builds.
  std::string workflow = {};
  std::string base = {};
  std::string inside = {};  // Such as "the submodule rocm-systems".
  Names notes = {};
};

// A folder, OWNER/NAME, or the URL of a repository on GitHub.
std::unique_ptr<History> open_history(const std::string& location, Reporter& reporter);

// With whole hashes for the ends, as a branch may move.
RangeSettings pin_ends(RangeSettings settings, Reporter& reporter);
// The ends must have been pinned.
Range open_range(const Settings& settings, Reporter& reporter);
// Of one commit, `revision` or the one that git bisect is at, between the ends that the settings or git have.
std::pair<Range, size_t> range_around(const std::string& revision, const Settings& settings, Reporter& reporter);

// What a culprit brought in: a submodule's commits, or a merged branch.
struct WayDown {
  std::string describe() const { return submodule.empty() ? "the merged branch" : "the submodule " + submodule; }

  std::string submodule;
};

std::vector<WayDown> ways_down(const Range& range, size_t culprit, Reporter& reporter);
Range descend(const Range& range, size_t culprit, const WayDown& way, Reporter& reporter);

}  // namespace anyccl::release::bisect
