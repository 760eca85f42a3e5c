// The commands that read a store.
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/script_form.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/store/fetch.hpp"
#include "release/support/regex.hpp"

namespace anyccl::cli {
namespace {

using namespace release::store;
using base::concat;

struct FetchArguments {
  ProjectArguments project;
  StoreArguments place;
  UnpackArguments unpack;
  Names inputs;
  std::string stage;
  std::string commit;
  std::string workflow;
  Names families;
  Names excludes;
  Names components;
  Names excluded_components;
  Names excluded_artifacts;
  bool takes_pull_requests = false;
  bool keeps_archives = false;
  bool is_generic_only = false;
  bool expands_families = false;
  bool json = false;
};

// What `fetch` and `find` share. It finds the build that the flags name, and the archives that are wanted from it.
class BuildLookup {
 public:
  BuildLookup(const FetchArguments& given, ProgressDisplay& progress)
      : given_(given), progress_(progress), cache_(given.place.cache, progress), table_(family_table(given.project)) {
    selection_ = {&table_,
                  {},
                  given.inputs,
                  given.excludes,
                  items_of(given.components),
                  items_of(given.excluded_components),
                  items_of(given.excluded_artifacts)};
    // An unknown family is passed on, because the build may have a GPU that the table lacks.
    for (const std::string& name : given.is_generic_only ? Names() : items_of(given.families))
      release::add_new(selection_.families,
                       {base::lower_case(name) == "all" ? "all" : table_.spell(name).value_or(name)});
    for (const Names* patterns : {&given.inputs, &given.excludes})
      as_usage([&] { return std::vector<release::Regex>(patterns->begin(), patterns->end()); });
    if (!given.commit.empty() && !given.place.run_id.empty()) throw UsageError("give --commit or --run-id, not both");
    if (given.stage.empty() || given.stage == "all") return;
    const Project project(given.project, Project::Strictness::as_therock);
    selection_.needs = needs_of(project.topology, project.topology.inbound(project.stage(given.stage)),
                                platform_named(given.project.platform), selection_.families);
  }

  ArchiveSelection& selection() { return selection_; }

  CommitSearch search() {
    if (given_.commit.empty())
      return {"",
              open_build(given_.place.locations(given_.project.platform), index_groups(selection_), cache_, progress_),
              {}};
    const StoreAddress address = given_.place.address(given_.project.platform, true);
    const auto find_missing = [&](const StoredBuild& build) -> std::optional<std::string> {
      try {
        selection_.records = read_push_records(*build.store, build.files);
        select_archives(build.files, selection_);
        return std::nullopt;
      } catch (const release::ReleaseError& error) {
        return error.what();
      }
    };
    return find_build(
        {address, given_.commit, given_.workflow.empty() ? usual_workflow(address.repository) : given_.workflow,
         index_groups(selection_), given_.takes_pull_requests, find_missing},
        cache_, progress_);
  }

 private:
  const FetchArguments& given_;
  ProgressDisplay& progress_;
  DownloadCache cache_;
  release::topology::FamilyTable table_;
  ArchiveSelection selection_{};
};

std::string why_no_build(const CommitSearch& search) {
  Names reasons;
  for (const auto& [run, reason] : search.rejections) reasons.push_back(concat("run ", run.id, ": ", reason));
  return concat("there is no build of ", search.commit, ": ",
                reasons.empty() ? "it has no run" : base::join(reasons, "; "));
}

Json json_of(const WorkflowRun& run) {
  return Json::object({{"id", run.id},
                       {"event", run.event},
                       {"status", run.status},
                       {"conclusion", run.conclusion},
                       {"created_at", run.created_at},
                       {"url", run.url}});
}

Json json_of(const CommitSearch& search, const std::vector<StoredFile>& archives) {
  std::vector<Json> list;
  std::ranges::transform(archives, std::back_inserter(list), [](const StoredFile& file) {
    return Json::object({{"name", file.name}, {"bytes", value_or_null(file.size)}});
  });
  std::vector<Json> rejected;
  std::ranges::transform(search.rejections, std::back_inserter(rejected), [](const CommitSearch::Rejection& rejection) {
    return Json::object({{"run", json_of(rejection.run)}, {"reason", rejection.reason}});
  });
  const std::optional<StoredBuild>& build = search.build;
  return Json::object({{"commit", text_or_null(search.commit)},
                       {"run", build && build->run ? json_of(*build->run) : Json()},
                       {"location", build ? Json(build->store->location()) : Json()},
                       {"archives", list},
                       {"rejected", rejected}});
}

int fetch(const FetchArguments& given) {
  if (given.keeps_archives && (given.unpack.flatten || given.unpack.bootstrap))
    throw UsageError("--no-extract goes with neither --flatten nor --bootstrap");
  FetchRequest request{given.unpack.output, given.unpack.mode(), given.unpack.limits(),
                       given.place.checked_connections()};
  if (given.keeps_archives) request.mode.reset();
  request.other_inputs = {given.project.find_topology().value_or(""), given.project.families};
  ProgressDisplay progress;
  BuildLookup lookup(given, progress);
  const CommitSearch search = lookup.search();
  if (!search.build) release::throw_error(why_no_build(search));
  std::vector<StoredFile> archives = archives_of(*search.build, lookup.selection(), progress);
  const std::vector<uint64_t> sizes = fetch_archives(*search.build->store, archives, request, progress);
  uint64_t total = 0;
  for (size_t i = 0; i < archives.size(); ++i) total += archives[i].size.emplace(sizes[i]);
  if (given.json) {
    print_json_report(json_of(search, archives));
  } else {
    print_line(concat(request.output, ": ", counted(archives.size(), "archive"), ", ", size_text(total),
                      lookup.selection().families.empty() ? ", only generic ones" : "", ", from ",
                      search.build->store->location()));
  }
  return kSuccess;
}

int find(const FetchArguments& given) {
  ProgressDisplay progress;
  BuildLookup lookup(given, progress);
  if (lookup.selection().families.empty() && !given.is_generic_only) lookup.selection().families = {"all"};
  const CommitSearch search = lookup.search();
  const std::vector<StoredFile> archives =
      search.build ? archives_of(*search.build, lookup.selection(), progress) : std::vector<StoredFile>();
  if (given.json) print_json_report(json_of(search, archives));
  if (!search.build) release::throw_error(why_no_build(search));
  if (given.json) return kSuccess;
  if (const std::optional<WorkflowRun>& run = search.build->run) {
    print_line(concat("commit ", search.commit));
    print_line(concat("run ", run->id, " (", run->event, ", ", run->conclusion.empty() ? run->status : run->conclusion,
                      ") ", run->url));
  }
  print_line(search.build->store->location());
  for (const StoredFile& file : archives)
    print_line(concat("  ", file.name, file.size ? " (" + size_text(*file.size) + ")" : ""));
  return kSuccess;
}

}  // namespace

Commands artifact_fetch_commands() {
  const auto given = std::make_shared<FetchArguments>();
  const std::vector<Flag> common =
      given->place.flags("--download-concurrency") + given->project.flags() +
      std::vector<Flag>{{"--exclude-artifacts", "LIST", "Neither take nor expect these", &given->excluded_artifacts},
                        {"--json", "", "Print JSON", &given->json}};
  const std::vector<Flag> choice = {
      {"patterns", "REGEX", "Only the archives whose names have one of these in them", &given->inputs},
      {"--commit", "REVISION", "Take the run of CI that built this commit", &given->commit},
      {"--workflow", "FILE",
       "The run's workflow (default: TheRock's multi_arch_ci.yml, and any for other repositories)", &given->workflow},
      {"--pull-requests", "", "Take a pull request's run too, though it built a merge", &given->takes_pull_requests},
      {"--amdgpu-families,--amdgpu-targets,--artifact-group", "LIST",
       "Families or targets, besides the generic archives; or all", &given->families},
      {"--generic-only", "", "Only the generic archives", &given->is_generic_only},
      {"--expand-family-to-targets", "", "A family includes its targets (the default)", &given->expands_families},
      {"--stage", "NAME", "What this stage takes in", &given->stage},
      {"--exclude", "REGEX", "Not the archives whose names have this in them", &given->excludes},
      {"--components", "LIST", "Only these, such as lib,run", &given->components},
      {"--exclude-components", "LIST", "Not these", &given->excluded_components}};
  return {{.name = "artifact fetch",
           .summary = "Download, verify and unpack artifacts",
           .example = "anyccl artifact fetch --run-id 20792676051 --amdgpu-families gfx94X-dcgpu --flatten -o rocm",
           .flags = choice + given->unpack.flags() +
                    std::vector<Flag>{{"--no-extract", "", "Save the archives themselves", &given->keeps_archives},
                                      ignored_flag("--extract-concurrency", "N")} +
                    common,
           .run = with_arguments(given, fetch)},
          {.name = "artifact find",
           .summary = "Show a commit's run of CI and its artifacts, or what fetch would take",
           .example = "anyccl artifact find --repo ROCm/rocm-systems --commit 3568e0d --amdgpu-families gfx94X-dcgpu",
           .flags = choice + common,
           .run = with_arguments(given, find)}};
}

}  // namespace anyccl::cli
