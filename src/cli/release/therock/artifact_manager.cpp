// `anyccl artifact_manager.py`. Its `fetch` differs from `artifact fetch` in what it selects and in where it puts that.
#include "base/environment.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/script_form.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/store/fetch.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;
using namespace release::store;
using release::artifact::UnpackMode;

struct ScriptFetchArguments {
  ProjectArguments project;
  StoreArguments place;
  UnpackArguments unpack;
  ScriptFamilyArguments families;
  std::string stage = "all";
  Names excluded_components;
  Names excluded_artifacts;
  bool keeps_archives = false;
};

ArchiveSelection selection_of(const ScriptFetchArguments& given, const Project& project) {
  const Names known = release::names_of(project.topology.artifacts);
  ArchiveSelection selection{.table = &project.families,
                             .families = given.families.resolve(project),
                             .excluded_components = items_of(given.excluded_components),
                             .excluded_artifacts = items_of(given.excluded_artifacts),
                             .as_therock = true};
  release::topology::NameSet wanted(known.begin(), known.end());
  if (given.stage != "all") wanted = project.topology.inbound(project.stage(given.stage));
  for (const std::string& name : selection.excluded_artifacts) {
    if (!release::has(known, name))
      throw UsageError("the topology has no artifact '" + name + "'" + release::suggest(name, known));
    wanted.erase(name);
  }
  selection.needs = needs_of(project.topology, wanted, platform_named(given.project.platform), selection.families);
  // A run need not have built every stage.
  for (ArchiveSelection::Need& need : *selection.needs) need.is_required = need.is_required && given.stage != "all";
  return selection;
}

FetchRequest request_of(const ScriptFetchArguments& given, const Project& project) {
  const fs::path output = given.unpack.output;
  FetchRequest request{.output = output,
                       .mode = given.unpack.mode(),
                       .limits = given.unpack.limits(),
                       .connections = given.place.checked_connections(),
                       .archive_folder = given.place.cache,
                       .as_therock = true,
                       .other_inputs = {project.topology.file}};
  if (request.mode == UnpackMode::extract) request.output = output / "artifacts";
  if (given.keeps_archives) {
    request.mode.reset();
    request.output = given.place.cache.empty() ? (output / ".download_cache").string() : given.place.cache;
  }
  return request;
}

int fetch_as_script(const ScriptFetchArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  ArchiveSelection selection = selection_of(given, project);
  const FetchRequest request = request_of(given, project);
  if (selection.needs->empty()) {
    print_line("there is nothing to fetch for the stage " + given.stage);
    return kSuccess;
  }
  ProgressDisplay progress;
  DownloadCache cache("", progress);
  const StoredBuild build = open_build({given.place.location_in_this_workflow(given.project.platform)},
                                       index_groups(selection), cache, progress);
  const std::vector<StoredFile> archives = archives_of(build, selection, progress);
  if (archives.empty() && given.stage == "all")
    release::throw_error(build.store->location(), ": there is no artifact of the topology for these families");
  fetch_archives(*build.store, archives, request, progress);
  print_line(
      base::concat(request.output, ": ", counted(archives.size(), "archive"), " from ", build.store->location()));
  return kSuccess;
}

Command script_fetch_command() {
  const auto given = std::make_shared<ScriptFetchArguments>();
  given->project.platform = base::environment("THEROCK_PLATFORM").value_or(given->project.platform);
  const std::vector<Flag> flags = {
      {"--stage", "NAME", "What this stage takes in (default: all, for every artifact)", &given->stage},
      {"--no-extract", "", "Save the archives in --download-cache-dir, or else in DIR/.download_cache",
       &given->keeps_archives},
      {"--exclude-components", "LIST", "Not these", &given->excluded_components},
      {"--exclude-artifacts", "LIST", "Not these", &given->excluded_artifacts},
      ignored_flag("--extract-concurrency", "N")};
  std::vector<Flag> of_store = given->place.flags("--download-concurrency");
  std::ranges::find(of_store, "--download-cache-dir", &Flag::names)->help =
      "Keep the archives there, under their names";
  const Command fetch{
      .name = "",
      .summary = "Download, verify and unpack artifacts, by default into DIR/artifacts",
      .example = "",
      .flags = flags + given->families.flags() + given->unpack.flags() + of_store + given->project.flags(),
      .run = with_arguments(given, fetch_as_script)};
  return as_script(fetch, "artifact_manager.py fetch", " --stage comm-libs --output-dir build --bootstrap",
                   given->project);
}

}  // namespace

Commands artifact_manager_commands() {
  Commands all = {{.name = "artifact_manager.py",
                   .summary = "Stand in for TheRock's script of this name",
                   .example = "anyccl artifact_manager.py push --stage comm-libs --build-dir build",
                   .flags = {},
                   .run = nullptr},
                  script_fetch_command()};
  for (const Commands& some : {artifact_manager_push_commands(), artifact_manager_info_commands()})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

}  // namespace anyccl::cli
