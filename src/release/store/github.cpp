#include "release/store/github.hpp"

#include <nlohmann/json.hpp>

#include "release/git/commit.hpp"
#include "release/support/dates.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::store {

using base::concat;
using nlohmann::json;

void sort_by_preference(std::vector<WorkflowRun>& runs) {
  std::ranges::stable_sort(runs, std::greater(), [](const WorkflowRun& run) {
    return std::tuple(run.event == "push", run.builds_its_commit(), run.created_at);
  });
}

std::string GitHub::resolve(const std::string& revision) {
  if (git::is_hash(revision)) return base::lower_case(revision);
  std::string commit = text_of(get("/commits/" + percent_encode(revision), "commit " + revision), "sha");
  if (!git::is_hash(commit)) throw_error("'", revision, "' is no commit of ", repository());
  return commit;
}

std::optional<std::vector<WorkflowRun>> GitHub::list_runs(const std::string& workflow, const std::string& filter,
                                                          bool may_give_up) {
  // After this many runs GitHub returns an empty page, which looks like the end of the list.
  constexpr unsigned kMostRuns = 1000;
  std::optional<std::vector<WorkflowRun>> runs(std::in_place);
  const std::string path = concat("/actions/", workflow.empty() ? "" : "workflows/" + percent_encode(workflow) + "/",
                                  "runs?per_page=100&", filter);
  get_pages(path, workflow.empty() ? "runs" : "workflow " + workflow, [&](const json& page) {
    if (!member_of(page, "workflow_runs").is_array())
      throw UnreachableError(public_url(url() + path) + " answered with no list of runs");
    if (may_give_up && member_of(page, "total_count").is_number() && page["total_count"] >= kMostRuns) {
      runs.reset();
      return false;
    }
    for (const json& run : page["workflow_runs"]) {
      if (!member_of(run, "id").is_number_unsigned()) continue;
      const auto name_of = [&](const char* key) { return base::lower_case(text_of(member_of(run, key), "full_name")); };
      runs->push_back({run["id"].dump(), text_of(run, "head_sha"), text_of(run, "event"), text_of(run, "status"),
                       text_of(run, "conclusion"), text_of(run, "created_at"), text_of(run, "html_url"),
                       name_of("head_repository") != name_of("repository")});
    }
    return true;
  });
  return runs;
}

std::vector<WorkflowRun> GitHub::runs_of(const std::string& commit, const std::string& workflow) {
  return list_runs(workflow, "head_sha=" + percent_encode(commit), false).value_or(std::vector<WorkflowRun>());
}

std::vector<WorkflowRun> GitHub::runs_between(std::time_t from, std::time_t to, const std::string& event,
                                              const std::string& workflow) {
  const std::string filter =
      concat("event=", event, "&created=", percent_encode(concat(date_text(from), "..", date_text(to))));
  if (auto whole = list_runs(workflow, filter, to - from > kHour)) return std::move(*whole);
  const std::time_t middle = from + (to - from) / 2;
  std::vector<WorkflowRun> runs = runs_between(middle + 1, to, event, workflow);
  std::ranges::move(runs_between(from, middle, event, workflow), std::back_inserter(runs));
  return runs;
}

}  // namespace anyccl::release::store
