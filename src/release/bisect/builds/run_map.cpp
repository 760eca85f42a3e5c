#include "release/bisect/builds/run_map.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "release/files/folders.hpp"
#include "release/support/dates.hpp"

namespace anyccl::release::store {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkflowRun, id, commit, event, status, conclusion, created_at, url, is_from_fork)
}  // namespace anyccl::release::store

namespace anyccl::release::bisect {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KnownRuns, runs, is_whole, asked)

namespace {

// A commit with no successful run may still get one, so its entry expires sooner: after an hour, which is the period of
// GitHub's rate limit.
bool is_stale(const KnownRuns& known) {
  const auto has_built = [](const store::WorkflowRun& run) {
    return run.builds_its_commit() && run.conclusion == "success";
  };
  return std::time(nullptr) - known.asked > (std::ranges::any_of(known.runs, has_built) ? 7 * kDay : kHour);
}

}  // namespace

std::optional<KnownRuns> MemoryRunMap::find(const std::string& commit) const {
  const auto found = entries_.find(commit);
  return found != entries_.end() ? std::optional(found->second) : std::nullopt;
}

void MemoryRunMap::put(const Entries& entries) {
  for (const auto& [commit, known] : entries) entries_[commit] = known;
}

DiskRunMap::DiskRunMap(std::filesystem::path file) : file_(std::move(file)) { entries_ = load(); }

RunMap::Entries DiskRunMap::load() const try {
  Entries entries = nlohmann::json::parse(base::read_file(file_).value_or("{}"));
  std::erase_if(entries, [](const auto& entry) { return is_stale(entry.second); });
  return entries;
} catch (const nlohmann::json::exception&) {
  return {};
}

void DiskRunMap::put(const Entries& entries) {
  MemoryRunMap::put(entries);
  Entries all = entries;
  all.merge(load());
  make_folder(file_.parent_path());
  base::replace_file(file_, nlohmann::json(all).dump());
}

}  // namespace anyccl::release::bisect
