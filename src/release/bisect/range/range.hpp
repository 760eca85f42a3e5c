// The range of commits that a search covers.
#pragma once

#include <set>

#include "release/bisect/range/history.hpp"
#include "release/bisect/settings/settings.hpp"

namespace anyccl::release::bisect {

struct Range {
  // Returns whether a search that --path limits may test the position. The parents of the commits that change the paths
  // count too, because a culprit is confirmed against its parent.
  bool is_within_limits(size_t position) const {
    return on_paths.empty() || position <= (starts_aside ? 1U : 0U) || position + 1 == commits.size() ||
           on_paths.contains(position) || on_paths.contains(position + 1);
  }

  std::vector<Commit> commits;  // From the old end to the new.
  std::string repository = {};  // In the form that --repo takes. It is empty for a range of versions.
  std::string github = {};      // The repository on GitHub whose CI runs have the builds.
  std::string workflow = {};
  std::string base = {};
  std::string inside = {};  // What an inner range lies in, such as "the submodule rocm-systems".
  Names notes = {};
  bool starts_aside = false;       // The old end is no ancestor of the new. The commit after it is their merge base.
  std::set<size_t> on_paths = {};  // With --path, the positions of the commits that change one of the paths.
};

// `location` is a folder, OWNER/NAME, or the URL of a repository on GitHub.
std::unique_ptr<History> open_history(const std::string& location, Reporter& reporter);

// Replaces the ends, which may be dates, with full hashes, because a branch may move during the search.
RangeSettings pin_ends(RangeSettings settings, Reporter& reporter);
// The settings must have gone through pin_ends().
Range open_range(const BisectSettings& settings, Reporter& reporter);
Range range_of_versions(const RangeSettings& settings, Reporter& reporter);
// Returns a short range for `anyccl bisect step`, and the position in it of the commit to test. That commit is
// `revision`, or else the one that git bisect is at. The ends come from the settings, or else from git bisect.
std::pair<Range, size_t> range_around(const std::string& revision, const BisectSettings& settings, Reporter& reporter);

// A way into the commits that a culprit brought in, which are those of a submodule or of a merged branch.
struct Descent {
  std::string describe() const { return submodule.empty() ? "the merged branch" : "the submodule " + submodule; }

  std::string submodule;
};

std::vector<Descent> descents_from(const Range& range, size_t culprit, Reporter& reporter);
Range descend(const Range& range, size_t culprit, const Descent& descent, Reporter& reporter);

}  // namespace anyccl::release::bisect
