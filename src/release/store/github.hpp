// The questions that the tools ask GitHub about runs.
#pragma once

#include <ctime>

#include "release/store/github_api.hpp"

namespace anyccl::release::store {

// Other events check out something else than the commit, such as its merge with a base.
inline const Names kEventsThatBuildTheirCommit = {"push", "merge_group", "schedule", "workflow_dispatch"};

struct Run {
  bool builds_its_commit() const { return has(kEventsThatBuildTheirCommit, event); }

  std::string id;
  std::string commit;
  std::string event;
  std::string status;
  std::string conclusion;
  std::string created_at;
  std::string url;
  bool is_from_fork = false;
};

// That of a push, then any other that builds its commit; and of those, the newest.
void sort_by_preference(std::vector<Run>& runs);

class GitHub : public GitHubApi {
 public:
  using GitHubApi::GitHubApi;

  // The full hash of a commit, a branch or a tag.
  std::string resolve(const std::string& revision);
  // Both take all workflows, if none is named.
  std::vector<Run> runs_of(const std::string& commit, const std::string& workflow);
  std::vector<Run> runs_between(std::time_t from, std::time_t to, const std::string& event,
                                const std::string& workflow);

 private:
  // Nothing if the list is too long for GitHub to give whole, and `may_give_up`.
  std::optional<std::vector<Run>> list_runs(const std::string& workflow, const std::string& filter, bool may_give_up);
};

}  // namespace anyccl::release::store
