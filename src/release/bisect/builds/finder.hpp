#pragma once

#include "release/bisect/builds/build.hpp"
#include "release/bisect/builds/run_finder.hpp"
#include "release/bisect/range/range.hpp"

namespace anyccl::release::bisect {

// Finds the builds of a range in a store, in TheRock's buckets, or among the artifacts of GitHub Actions. Several
// threads may use one finder.
class BuildFinder {
 public:
  // `groups` has the same meaning as for Store::list.
  BuildFinder(const BuildSettings& settings, const Range& range, Names groups, Reporter& reporter);

  // Calls `accept` with each of a commit's builds, the best first, until it returns without throwing BuildUnavailable.
  // Throws BuildUnavailable if none is accepted, and UnreachableError if a server does not say what it holds.
  void find(const Commit& commit, const std::function<void(const Build&)>& accept);
  // Returns the build that --base names. Throws if there is none.
  Build base();

 private:
  std::string fill(const std::string& text, const std::string& commit) const;
  Build build_of_run(const std::shared_ptr<store::GitHub>& github, const std::string& repository, const std::string& id,
                     const store::WorkflowRun* run);
  Build actions_build(const std::shared_ptr<store::GitHub>& github, const std::string& id, const std::string& commit);

  const BuildSettings& settings_;
  const Range& range_;
  Names groups_;
  Reporter& reporter_;
  store::DownloadCache cache_;
  std::shared_ptr<store::GitHub> github_;
  std::optional<RunFinder> runs_;
};

// Throws unless the value of --store gives each commit a location of its own.
void check_store(const std::string& location);
// Deletes the cached lists of CI runs, so that the next search asks GitHub again.
void forget_runs();

}  // namespace anyccl::release::bisect
