#include "release/bisect/builds/finder.hpp"

#include "release/bisect/builds/location.hpp"
#include "release/files/digest.hpp"
#include "release/files/tree.hpp"
#include "release/store/actions_store.hpp"
#include "release/store/runs.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;
using store::filled_in;

bool mentions(const std::string& text, const char* name) { return text.find(name) != std::string::npos; }

std::filesystem::path run_maps() { return bisect_folder() / "runs"; }

}  // namespace

void check_store(const std::string& location) {
  const Names per_build = {"commit", "short", "version", "run"};
  const Names names = Regex(R"(\{(\w+)\})").captures_in(location);
  for (const std::string& name : names) {
    if (!has(per_build, name) && name != "platform" && name != "family")
      throw_error("--store knows no {", name,
                  "}; it takes {commit}, {short}, {version}, {run}, {platform} and {family}");
  }
  if (std::ranges::find_first_of(names, per_build) == names.end())
    throw_error("--store needs {commit} in it, or all commits would have the same build");
}

void forget_runs() { remove_tree(run_maps()); }

BuildFinder::BuildFinder(const BuildSettings& settings, const Range& range, Names groups, Reporter& reporter)
    : settings_(settings), range_(range), groups_(std::move(groups)), reporter_(reporter), cache_("", reporter) {
  if (settings.has_no_builds()) return;
  const bool names_runs = !settings.github.empty() || !settings.workflow.empty() || !settings.actions_artifacts.empty();
  if (settings.store.empty() ? !settings.build.empty() && !names_runs : !mentions(settings.store, "{run}")) return;
  if (range.repository.empty())
    throw_error("versions have no runs of CI; give --store with {version} in it, or --build");
  if (range.github.empty())
    throw_error("say where the builds are: --store LOCATION, --build CMD, or --github OWNER/NAME for its runs of CI");
  github_ = std::make_shared<store::GitHub>(range.github, reporter);
  const std::string workflow = range.workflow.empty() ? store::usual_workflow(range.github) : range.workflow;
  const std::string key = sha256_of(concat(github_->url(), "\n", workflow)).substr(0, 16);
  runs_.emplace(github_, workflow, range.commits, std::make_unique<DiskRunMap>(run_maps() / (key + ".json")));
}

std::string BuildFinder::fill(const std::string& text, const std::string& commit) const {
  if (mentions(text, "{family}") && settings_.families.size() != 1)
    throw_error("{family} stands for one family; give it with --amdgpu-families");
  std::string filled = filled_in(text, "{platform}", settings_.platform);
  if (!settings_.families.empty()) filled = filled_in(filled, "{family}", settings_.families[0]);
  if (commit.empty()) return filled;
  filled = filled_in(filled, "{short}", git::is_hash(commit) ? commit.substr(0, 7) : commit);
  return filled_in(filled_in(filled, "{commit}", commit), "{version}", commit);
}

Build BuildFinder::actions_build(const std::shared_ptr<store::GitHub>& github, const std::string& id,
                                 const std::string& commit) {
  const auto store = std::make_shared<store::ActionsStore>(github, id, cache_, reporter_);
  const Regex wanted(fill(settings_.actions_artifacts, commit));
  for (const std::string& name : store->expired()) {
    if (wanted.is_found_in(name)) no_build("its artifact ", name, " has expired");
  }
  Build build{store->location()};
  for (store::StoredFile& file : store->list({})) {
    if (wanted.is_found_in(file.name)) build.parts.push_back(archive_part(std::move(file), store));
  }
  if (build.parts.empty()) no_build("it has no artifact that '", settings_.actions_artifacts, "' matches");
  return build;
}

Build BuildFinder::build_of_run(const std::shared_ptr<store::GitHub>& github, const std::string& repository,
                                const std::string& id, const store::WorkflowRun* run) {
  const std::string commit = run != nullptr ? run->commit : "";
  if (github && !settings_.actions_artifacts.empty()) return actions_build(github, id, commit);
  const std::string pattern = mentions(settings_.store, "{run}") ? fill(settings_.store, commit) : "";
  const Names locations = store::locations_of({pattern, repository, settings_.platform}, id, run);
  Build build;
  if (pattern.empty()) {
    // Keep only the artifacts. The other files in a run's bucket are logs and packages.
    store::StoredBuild found = store::open_build(locations, groups_, cache_, reporter_);
    const std::shared_ptr<store::Store> store = std::move(found.store);
    build.location = store->location();
    for (store::StoredFile& file : found.files) {
      if (!artifact::archive_extension(file.name).empty()) build.parts.push_back(archive_part(std::move(file), store));
    }
    std::erase_if(build.parts, [](const BuildPart& part) { return !part.artifact; });
  } else {
    build = read_location(locations[0], groups_, cache_, reporter_);
  }
  if (build.parts.empty()) no_build("there is nothing in ", build.location);
  return build;
}

void BuildFinder::find(const Commit& commit, const std::function<void(const Build&)>& accept) {
  if (!runs_) {
    if (settings_.store.empty()) no_build("there is no store");
    const Build build = read_location(fill(settings_.store, commit.id), groups_, cache_, reporter_);
    if (build.parts.empty()) no_build("there is nothing at ", build.location);
    return accept(build);
  }
  Names tried;
  Names reasons;
  KnownRuns known;
  for (const auto ask : {&RunFinder::listed, &RunFinder::whole}) {
    known = ((*runs_).*ask)(commit.id);
    store::sort_by_preference(known.runs);
    for (const store::WorkflowRun& run : known.runs) {
      if (has(tried, run.id)) continue;
      tried.push_back(run.id);
      try {
        if (!run.builds_its_commit()) no_build("its event, ", run.event, ", does not build the commit itself");
        Build build = build_of_run(github_, range_.github, run.id, &run);
        build.run = run;
        return accept(build);
      } catch (const BuildUnavailable& unavailable) {
        const std::string& state = run.conclusion.empty() ? run.status : run.conclusion;
        reasons.push_back(
            concat("run ", run.id, state == "success" ? "" : " (" + state + ")", ": ", unavailable.what()));
      }
    }
  }
  if (reasons.empty()) no_build(known.is_whole ? "it has no run" : "it has no run from the days of this range");
  no_build(base::join(reasons, "; "));
}

Build BuildFinder::base() try {
  static const Regex run_page(R"(^https?://[^/]+/([^/]+/[^/]+)/actions/runs/(\d+)(?:[/?].*)?$)");
  static const Regex run_name(R"(^(?:([\w.-]+/[\w.-]+)[@#:])?(\d+)$)");
  const std::string& given = range_.base;
  Names run = run_page.groups_in(given);
  if (run.empty() && !std::filesystem::exists(given)) run = run_name.groups_in(given);
  if (run.empty()) {
    Build build = read_location(fill(given, ""), groups_, cache_, reporter_);
    if (build.parts.empty()) no_build("there is nothing at ", build.location);
    return build;
  }
  const std::string repository = run[0].empty() ? store::kTheRock : run[0];
  if (settings_.actions_artifacts.empty()) return build_of_run(nullptr, repository, run[1], nullptr);
  try {
    return build_of_run(std::make_shared<store::GitHub>(repository, reporter_), repository, run[1], nullptr);
  } catch (const BuildUnavailable&) {
    // The base's repository may keep its builds in TheRock's buckets, even though the range's does not.
    if (base::lower_case(repository) == base::lower_case(range_.github)) throw;
    return build_of_run(nullptr, repository, run[1], nullptr);
  }
} catch (const BuildUnavailable& unavailable) {
  throw_error("the base ", store::public_url(range_.base), " has no build: ", unavailable.what());
}

}  // namespace anyccl::release::bisect
