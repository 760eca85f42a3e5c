#pragma once

#include <mutex>

#include "release/bisect/builds/run_map.hpp"
#include "release/git/commit.hpp"

namespace anyccl::release::bisect {

// The runs of a range's commits, in so few requests that no token is needed. Several threads may use one.
class RunFinder {
 public:
  RunFinder(std::shared_ptr<store::GitHub> github, std::string workflow, const std::vector<git::Commit>& range,
            std::unique_ptr<RunMap> map);

  // From a list in bulk, unless few commits are left to ask about.
  KnownRuns listed(const std::string& commit);
  // Asks about this commit alone, while requests can be spared.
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
