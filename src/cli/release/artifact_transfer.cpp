// The commands that talk to a store.
#include "base/files.hpp"
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/project.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/pack.hpp"
#include "release/files/folders.hpp"
#include "release/store/fetch.hpp"
#include "release/store/selection.hpp"
#include "release/support/regex.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;
using namespace release::artifact;
using namespace release::store;
using base::concat;

struct TransferArguments {
  ProjectArguments project;
  StoreArguments place;
  PushArguments push;
  UnpackArguments unpack;
  Names inputs;
  std::string stage;
  std::string compression;
  std::string commit;
  std::string workflow;
  Names families;
  Names excludes;
  Names components;
  Names excluded_components;
  Names excluded_artifacts;
  bool takes_pull_requests = false;
  bool keeps_archives = false;
  bool json = false;
};

// Returns the archives and artifact folders among the inputs. Any other folder stands for those inside it.
Names artifacts_among(const Names& inputs) {
  Names paths;
  for (const std::string& input : inputs) {
    if (!fs::is_directory(input) || fs::exists(fs::path(input) / kManifest)) {
      paths.push_back(input);
      continue;
    }
    Names inside = base::find_paths(input, "*");
    std::erase_if(inside, [](const std::string& path) {
      return fs::is_directory(path) ? !fs::exists(fs::path(path) / kManifest) : archive_extension(path).empty();
    });
    if (inside.empty()) release::throw_error(input, " has no archive and no artifact's folder in it");
    paths.insert(paths.end(), inside.begin(), inside.end());
  }
  return paths;
}

// Keeps only what the stage produces, and throws if any of that is missing.
void narrow_to_stage(Names& paths, const TransferArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  const release::topology::NameSet produced = project.topology.produced(project.stage(given.stage));
  const auto artifact_of = [](const std::string& path) { return ArtifactName::of_path(path).name; };
  std::erase_if(paths, [&](const std::string& path) { return !produced.contains(artifact_of(path)); });
  Names missing;
  for (const auto* artifact : project.topology.artifacts_named(produced)) {
    const bool is_expected = artifact->is_expected_on(platform_named(given.project.platform)) &&
                             !release::has(items_of(given.excluded_artifacts), artifact->name);
    if (is_expected && std::ranges::count(paths, artifact->name, artifact_of) == 0) missing.push_back(artifact->name);
  }
  if (!missing.empty()) release::throw_error("the stage ", given.stage, " did not produce ", base::join(missing, ", "));
}

int push(const TransferArguments& given) {
  const Compression compression = compression_named(given.compression);
  ProgressDisplay progress;
  DownloadCache cache(given.place.cache, progress);
  const std::unique_ptr<Store> store = store_to_push_to(given.place, given.project.platform, cache, progress);
  Names paths = artifacts_among(given.inputs);
  if (!given.stage.empty()) narrow_to_stage(paths, given);
  std::erase_if(paths, [&, excluded = items_of(given.excluded_artifacts)](const std::string& path) {
    return release::has(excluded, ArtifactName::of_path(path).name);
  });
  const release::ScratchFolder scratch;
  for (size_t i = 0; i < paths.size(); ++i) {
    // Each gets a scratch folder of its own, because two shards can have folders of the same name.
    if (fs::is_directory(paths[i]))
      paths[i] = pack_archives({Fileset::of_folder(paths[i])}, scratch.path() / std::to_string(i), compression)[0].path;
  }
  print_pushed(push_archives(*store, paths, given.push.options(given.place), progress), store->location(), given.json);
  return kSuccess;
}

// What `fetch` and `find` share. It finds the build that the flags name, and the archives that are wanted from it.
class BuildLookup {
 public:
  BuildLookup(const TransferArguments& given, ProgressDisplay& progress)
      : given_(given), progress_(progress), cache_(given.place.cache, progress), table_(family_table(given.project)) {
    selection_ = {&table_,
                  {},
                  given.inputs,
                  given.excludes,
                  items_of(given.components),
                  items_of(given.excluded_components),
                  items_of(given.excluded_artifacts)};
    // An unknown family is passed on, because the build may have a GPU that the table lacks.
    for (const std::string& name : items_of(given.families))
      release::add_new(selection_.families,
                       {base::lower_case(name) == "all" ? "all" : table_.spell(name).value_or(name)});
    for (const Names* patterns : {&given.inputs, &given.excludes})
      as_usage([&] { return std::vector<release::Regex>(patterns->begin(), patterns->end()); });
    if (!given.commit.empty() && !given.place.run_id.empty()) throw UsageError("give --commit or --run-id, not both");
    if (given.stage.empty() || given.stage == "all") return;
    const Project project(given.project, Project::Strictness::as_therock);
    selection_.needs = needs_of(project.topology, project.stage(given.stage), platform_named(given.project.platform),
                                selection_.families);
  }

  ArchiveSelection& selection() { return selection_; }

  CommitSearch search() {
    if (given_.commit.empty())
      return {"",
              open_build(given_.place.locations(given_.project.platform), index_groups(selection_), cache_, progress_),
              {}};
    const StoreAddress address = given_.place.address(given_.project.platform, true);
    const auto find_missing = [&](const std::vector<StoredFile>& files) -> std::optional<std::string> {
      try {
        select_archives(files, selection_);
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

  std::vector<StoredFile> archives_of(const StoredBuild& build) const {
    const SelectedArchives selected =
        release::with_context(build.store->location(), [&] { return select_archives(build.files, selection_); });
    for (const std::string& warning : selected.warnings) progress_.warn(warning);
    return selected.archives;
  }

 private:
  const TransferArguments& given_;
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

int fetch(const TransferArguments& given) {
  if (given.keeps_archives && (given.unpack.flatten || given.unpack.bootstrap))
    throw UsageError("--no-extract goes with neither --flatten nor --bootstrap");
  FetchRequest request{given.unpack.output, given.unpack.mode(), given.unpack.limits(),
                       given.place.checked_connections()};
  if (given.keeps_archives) request.mode.reset();
  ProgressDisplay progress;
  BuildLookup lookup(given, progress);
  const CommitSearch search = lookup.search();
  if (!search.build) release::throw_error(why_no_build(search));
  std::vector<StoredFile> archives = lookup.archives_of(*search.build);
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

int find(const TransferArguments& given) {
  ProgressDisplay progress;
  BuildLookup lookup(given, progress);
  if (lookup.selection().families.empty()) lookup.selection().families = {"all"};
  const CommitSearch search = lookup.search();
  const std::vector<StoredFile> archives = search.build ? lookup.archives_of(*search.build) : std::vector<StoredFile>();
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

Commands artifact_transfer_commands() {
  const auto given = std::make_shared<TransferArguments>();
  const std::vector<Flag> common =
      given->place.flags() + given->project.flags() +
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
      {"--stage", "NAME", "What this stage takes in", &given->stage},
      {"--exclude", "REGEX", "Not the archives whose names have this in them", &given->excludes},
      {"--components", "LIST", "Only these, such as lib,run", &given->components},
      {"--exclude-components", "LIST", "Not these", &given->excluded_components}};
  return {
      {.name = "artifact push",
       .summary = "Upload artifacts, unless they disagree with what is there",
       .example = "anyccl artifact push build/artifacts --stage comm-libs --store 's3://builds/{run}-{platform}'",
       .flags = std::vector<Flag>{{"inputs", "PATH", "Archives, artifacts' folders, or folders of those",
                                   &given->inputs, true},
                                  {"--stage", "NAME", "Only what this stage produces, and all of that", &given->stage},
                                  compression_flag(given->compression)} +
                given->push.flags() + common,
       .run = with_arguments(given, push)},
      {.name = "artifact fetch",
       .summary = "Download, verify and unpack artifacts",
       .example = "anyccl artifact fetch --run-id 20792676051 --amdgpu-families gfx94X-dcgpu --flatten -o rocm",
       .flags = choice + given->unpack.flags() +
                std::vector<Flag>{{"--no-extract", "", "Save the archives themselves", &given->keeps_archives}} +
                common,
       .run = with_arguments(given, fetch)},
      {.name = "artifact find",
       .summary = "Show a commit's run of CI and its artifacts, or what fetch would take",
       .example = "anyccl artifact find --repo ROCm/rocm-systems --commit 3568e0d --amdgpu-families gfx94X-dcgpu",
       .flags = choice + common,
       .run = with_arguments(given, find)}};
}

}  // namespace anyccl::cli
