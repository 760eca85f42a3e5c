#pragma once

#include <mutex>

#include "release/bisect/builds/run_map.hpp"
#include "release/git/commit.hpp"

namespace anyccl::release::bisect {

// Finds the CI runs of a range's commits, with so few requests to GitHub that no token is needed. Several threads may
// use one finder.
class RunFinder {
 public:
  RunFinder(std::shared_ptr<store::GitHub> github, std::string workflow, const std::vector<git::Commit>& range,
            std::unique_ptr<RunMap> map);

  // Returns the commit's runs from one listing of the whole range. If few commits are still unknown, it asks about this
  // one alone.
  KnownRuns listed(const std::string& commit);
  // Returns all of the commit's runs by asking about it alone. When few requests are left, it returns what listed()
  // does.
  KnownRuns whole(const std::string& commit);

 private:
  KnownRuns ask(const std::string& commit);
  void list_in_bulk(const std::vector<const git::Commit*>& commits);

  std::shared_ptr<store::GitHub> github_;
  std::string workflow_;
  const std::vector<git::Commit>& range_;
  std::unique_ptr<RunMap> map_;
  std::mutex mutex_;
  int spare_requests_ = 16;
};

}  // namespace anyccl::release::bisect
