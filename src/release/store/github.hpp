// Asks GitHub about the runs of its workflows.
#pragma once

#include <ctime>

#include "release/store/github_api.hpp"

namespace anyccl::release::store {

// Other events check out something other than the commit, such as its merge with the base branch.
inline const Names kEventsThatBuildTheirCommit = {"push", "merge_group", "schedule", "workflow_dispatch"};

struct WorkflowRun {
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

// Puts the runs of pushes first, and then the others that build their commit. Within each group, the newest comes
// first.
void sort_by_preference(std::vector<WorkflowRun>& runs);

class GitHub : public GitHubApi {
 public:
  using GitHubApi::GitHubApi;

  // Returns the full hash of a commit, a branch or a tag.
  std::string resolve(const std::string& revision);
  // If `workflow` is empty, both list the runs of all workflows.
  std::vector<WorkflowRun> runs_of(const std::string& commit, const std::string& workflow);
  std::vector<WorkflowRun> runs_between(std::time_t from, std::time_t to, const std::string& event,
                                        const std::string& workflow);

 private:
  // With `may_give_up`, returns nothing if the list is too long for GitHub to give in full.
  std::optional<std::vector<WorkflowRun>> list_runs(const std::string& workflow, const std::string& filter,
                                                    bool may_give_up);
};

}  // namespace anyccl::release::store
