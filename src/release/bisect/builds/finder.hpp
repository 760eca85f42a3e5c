#pragma once

#include "release/bisect/builds/build.hpp"
#include "release/bisect/builds/run_finder.hpp"
#include "release/bisect/range/range.hpp"

namespace anyccl::release::bisect {

// Where the builds of a range lie: in a store, in TheRock's buckets, or with GitHub Actions. Several threads may use
// one.
class BuildFinder {
 public:
  // `groups` is as for Store::list.
  BuildFinder(const BuildSettings& settings, const Range& range, Names groups, Reporter& reporter);

  // Offers a commit's builds, the best first, until `accept` does not throw Missing. Throws that if none is accepted,
  // and Unreachable if a server does not say what it holds.
  void find(const Commit& commit, const std::function<void(const Build&)>& accept);
  // The build that --base names. Refuses if there is none.
  Build base();

 private:
  std::string fill(const std::string& text, const std::string& commit) const;
  Build build_of_run(const std::shared_ptr<store::GitHub>& github, const std::string& repository, const std::string& id,
                     const store::Run* run);
  Build actions_build(const std::shared_ptr<store::GitHub>& github, const std::string& id, const std::string& commit);

  const BuildSettings& settings_;
  const Range& range_;
  Names groups_;
  Reporter& reporter_;
  store::Cache cache_;
  std::shared_ptr<store::GitHub> github_;
  std::optional<RunFinder> runs_;
};

// Refuses a --store that cannot name each commit's build.
void check_store(const std::string& location);
// The next search asks GitHub anew.
void forget_runs();

}  // namespace anyccl::release::bisect
