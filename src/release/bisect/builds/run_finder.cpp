#include "release/bisect/builds/run_finder.hpp"

#include "release/support/dates.hpp"

namespace anyccl::release::bisect {

RunFinder::RunFinder(std::shared_ptr<store::GitHub> github, std::string workflow, const std::vector<git::Commit>& range,
                     std::unique_ptr<RunMap> map)
    : github_(std::move(github)), workflow_(std::move(workflow)), range_(range), map_(std::move(map)) {}

KnownRuns RunFinder::ask(const std::string& commit) {
  KnownRuns known{github_->runs_of(commit, workflow_), true, std::time(nullptr)};
  std::erase_if(known.runs, [&](const store::WorkflowRun& run) { return run.commit != commit; });
  map_->put({{commit, known}});
  return known;
}

// GitHub filters by the time of a run, which may be long after the time of its commit. So the runs of the two ends are
// looked up first, and their times set the period to list.
void RunFinder::list_in_bulk(const std::vector<const git::Commit*>& commits) {
  std::vector<std::time_t> moments;
  RunMap::Entries found;
  for (const git::Commit* commit : commits) {
    if (commit->committed != 0) moments.push_back(commit->committed);
    found[commit->id].asked = std::time(nullptr);
  }
  for (const git::Commit* end : {commits.front(), commits.back()}) {
    KnownRuns known = ask(end->id);
    store::sort_by_preference(known.runs);
    const auto pushed =
        !known.runs.empty() && known.runs[0].event == "push" ? parse_date(known.runs[0].created_at) : std::nullopt;
    if (pushed) moments.push_back(*pushed);
    if (!pushed && end == commits.back())
      moments.push_back(end->committed != 0 ? end->committed + 14 * kDay : known.asked);
    found.erase(end->id);
  }
  const auto [first, last] = std::ranges::minmax(moments);
  for (const std::string& event : store::kEventsThatBuildTheirCommit) {
    for (store::WorkflowRun& run : github_->runs_between(first - kDay, last + kDay, event, workflow_)) {
      const auto entry = found.find(run.commit);
      if (entry != found.end() && std::ranges::count(entry->second.runs, run.id, &store::WorkflowRun::id) == 0)
        entry->second.runs.push_back(std::move(run));
    }
  }
  map_->put(found);
}

KnownRuns RunFinder::listed(const std::string& commit) {
  // A listing of the whole range costs at least this many requests.
  constexpr size_t kFew = 6;
  const std::scoped_lock lock(mutex_);
  if (std::optional<KnownRuns> known = map_->find(commit)) return std::move(*known);
  std::vector<const git::Commit*> unknown;
  for (const git::Commit& each : range_) {
    if (!map_->find(each.id)) unknown.push_back(&each);
  }
  if (unknown.size() <= kFew) return ask(commit);
  list_in_bulk(unknown);
  return map_->find(commit).value_or(KnownRuns());
}

KnownRuns RunFinder::whole(const std::string& commit) {
  constexpr unsigned kReserve = 10;
  KnownRuns known = listed(commit);
  const std::scoped_lock lock(mutex_);
  if (known.is_whole || github_->requests_left() <= kReserve || spare_requests_-- <= 0) return known;
  return ask(commit);
}

}  // namespace anyccl::release::bisect
