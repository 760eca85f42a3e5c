// The commands that write to a store.
#include "base/environment.hpp"
#include "base/files.hpp"
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "cli/release/script_form.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/pack.hpp"
#include "release/store/copy.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;
using namespace release::artifact;
using namespace release::store;
using base::concat;
using release::topology::BuildStage;

struct UploadArguments {
  ProjectArguments project;
  StoreArguments place;
  PushArguments push;
  bool is_script = false;
  bool json = false;

  Names inputs;
  std::string build_folder;
  std::string stage;
  std::string compression;
  std::string level;
  Names excluded_artifacts;

  StoreArguments source;
  ScriptFamilyArguments families;
  bool is_dry_run = false;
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

// Returns what is named like an artifact in the build's folder for artifacts.
Names artifacts_of_build(const std::string& build_folder) {
  const fs::path folder = fs::path(build_folder) / "artifacts";
  if (!fs::is_directory(folder)) release::throw_error("there is no folder ", folder.string());
  Names paths = base::find_paths(folder, "*");
  std::erase_if(paths, [](const std::string& path) {
    const std::optional<ArtifactName> name = ArtifactName::parse(fs::path(path).filename().string());
    return !name || name->extension.empty() != fs::is_directory(path);
  });
  return paths;
}

// An entry of the topology may only switch a feature on, or be packed inside another artifact. So one without an
// archive is an error only if its whole group has none. TheRock's script accepts even that.
void check_absent_artifacts(const Project& project, const PushRecord& record, const UploadArguments& given) {
  release::topology::NameSet groups;
  for (const std::string& stem : record.archives)
    groups.insert(project.topology.find_artifact(ArtifactName::of_path(stem).name)->group);
  Names missing;
  Names doubtful;
  for (const std::string& name : record.absent) {
    const release::topology::Artifact& artifact = *project.topology.find_artifact(name);
    if (artifact.is_expected_on(platform_named(given.project.platform)))
      (given.is_script || groups.contains(artifact.group) ? doubtful : missing).push_back(name);
  }
  if (!missing.empty())
    release::throw_error("the stage ", record.stage, " did not produce ", base::join(missing, ", "));
  if (!doubtful.empty())
    print_warning(concat("the stage ", record.stage, " has made no archive of ", base::join(doubtful, ", ")));
}

// Keeps only what the stage produces, and returns the record of that. The stage "all" gives a record for each stage
// that has produced anything.
std::vector<PushRecord> narrow_to_stage(Names& paths, const UploadArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  const std::vector<BuildStage>& all = project.topology.stages;
  const bool takes_all = given.stage == "all" && release::find_named(all, "all") == nullptr;
  const auto stem_of = [](const std::string& path) { return ArtifactName::of_path(path).stem(); };
  Names stems;
  std::ranges::transform(paths, std::back_inserter(stems), stem_of);
  std::vector<PushRecord> records;
  release::topology::NameSet recorded;
  for (const BuildStage& stage : takes_all ? all : std::vector{project.stage(given.stage)}) {
    PushRecord record = record_of(project.topology, stage, stems, items_of(given.excluded_artifacts));
    if (!takes_all || !record.archives.empty()) check_absent_artifacts(project, record, given);
    recorded.insert(record.archives.begin(), record.archives.end());
    if (!record.archives.empty()) records.push_back(std::move(record));
  }
  if (takes_all && records.empty() && !given.is_script) release::throw_error("no stage has produced anything");
  std::erase_if(paths, [&](const std::string& path) { return !recorded.contains(stem_of(path)); });
  return records;
}

// Replaces each folder among the paths with its archive, and returns those archives.
Names pack_folders(Names& paths, const fs::path& scratch, Compression compression) {
  // Two shards can have folders of the same name, so each repeat of a name goes into a further batch.
  std::map<std::string, size_t> repeats;
  std::vector<std::vector<std::string*>> batches;
  for (std::string& path : paths) {
    if (!fs::is_directory(path)) continue;
    const size_t batch = repeats[ArtifactName::of_path(path).stem()]++;
    if (batch == batches.size()) batches.emplace_back();
    batches[batch].push_back(&path);
  }
  Names archives;
  for (size_t batch = 0; batch < batches.size(); ++batch) {
    std::vector<Fileset> filesets;
    for (const std::string* path : batches[batch]) filesets.push_back(Fileset::of_folder(*path));
    const std::vector<Packed> packed = pack_archives(filesets, scratch / std::to_string(batch), compression);
    for (size_t i = 0; i < packed.size(); ++i) archives.push_back(*batches[batch][i] = packed[i].path);
  }
  return archives;
}

int push(const UploadArguments& given) {
  const bool is_of_build = !given.build_folder.empty();
  if (given.inputs.empty() != is_of_build)
    throw UsageError("push takes archives or artifacts' folders, or --build-dir");
  const Compression compression = compression_named(given.compression, given.level);
  PushOptions options = given.push.options(given.place);
  ProgressDisplay progress;
  DownloadCache cache(given.place.cache, progress);
  const std::unique_ptr<WritableStore> store =
      is_of_build && !given.stage.empty()
          ? open_writable_store(given.place.location_in_this_workflow(given.project.platform), cache, progress)
          : store_to_push_to(given.place, given.project.platform, cache, progress);
  Names paths = is_of_build ? artifacts_of_build(given.build_folder) : artifacts_among(given.inputs);
  std::erase_if(paths, [&, excluded = items_of(given.excluded_artifacts)](const std::string& path) {
    return release::has(excluded, ArtifactName::of_path(path).name);
  });
  if (!given.stage.empty()) options.records = narrow_to_stage(paths, given);
  // A stage's archives can be too large for the system's folder for temporary files.
  const release::ScratchFolder scratch(is_of_build ? fs::path(given.build_folder) : fs::temp_directory_path());
  options.just_packed = pack_folders(paths, scratch.path(), compression);
  print_pushed(push_archives(*store, paths, options, progress), store->location(), given.json);
  return kSuccess;
}

// Returns the source's records of these stages, without the archives that are not copied.
std::vector<PushRecord> records_of_copy(std::vector<PushRecord> records, const Names& stages,
                                        const std::vector<StoredFile>& archives) {
  release::topology::NameSet stems;
  for (const StoredFile& file : archives) stems.insert(ArtifactName::of_path(file.name).stem());
  for (PushRecord& record : records)
    std::erase_if(record.archives, [&](const std::string& stem) { return !stems.contains(stem); });
  std::erase_if(records, [&](const PushRecord& record) { return !release::has(stages, record.stage); });
  return records;
}

StoredBuild open_source(const UploadArguments& given, const ArchiveSelection& selection, DownloadCache& cache,
                        ProgressDisplay& progress) {
  StoreArguments source = given.source;
  if (source.run_id.empty()) throw UsageError("--source-run-id needs a run");
  if (source.store.empty()) source.store = given.place.store;
  source.staging_folder = given.place.staging_folder;
  if (source.repository.empty()) source.repository = base::environment("GITHUB_REPOSITORY").value_or("");
  StoreAddress address = source.address(given.project.platform);
  address.uses_key = true;
  return open_build(as_usage([&] { return locations_of(address, source.run_id); }), index_groups(selection), cache,
                    progress);
}

int copy(const UploadArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  const Names stages = items_of({given.stage});
  release::topology::NameSet produced;
  for (const std::string& stage : stages) produced.merge(project.topology.produced(project.stage(stage)));
  ScriptFamilyArguments families = given.families;
  families.expands = families.expands && given.is_script;  // In anyccl's own form, the selection expands them.
  ArchiveSelection selection{
      .table = &project.families, .families = families.resolve(project), .as_therock = given.is_script};
  selection.needs = needs_of(project.topology, produced, platform_named(given.project.platform), selection.families);
  PushOptions options = given.push.options(given.place);
  ProgressDisplay progress;
  DownloadCache cache(given.place.cache, progress);
  const std::unique_ptr<WritableStore> store =
      open_writable_store(given.place.location_in_this_workflow(given.project.platform, true), cache, progress);
  const StoredBuild source = open_source(given, selection, cache, progress);
  // CI names every stage that it does not build again, even one of which the earlier run has built nothing either.
  for (ArchiveSelection::Need& need : *selection.needs)
    need.is_required = need.is_required && (!given.is_script || source.files.empty());
  const std::vector<StoredFile> archives = archives_of(source, selection, progress);
  if (given.is_dry_run) {
    std::vector<Json> list;
    for (const StoredFile& file : archives) {
      list.push_back(Json::object({{"name", file.name}, {"bytes", file.size.value_or(0)}, {"outcome", "not-copied"}}));
      if (!given.json) print_line(file.name + ": would be copied");
    }
    if (given.json) print_json_report(Json::object({{"location", store->location()}, {"archives", list}}));
    return kSuccess;
  }
  options.records = records_of_copy(selection.records, stages, archives);
  print_pushed(copy_archives(*source.store, archives, *store, options, progress), store->location(), given.json);
  return kSuccess;
}

// TheRock's script always overwrites, and compares nothing.
std::vector<Flag> upload_flags(UploadArguments& given, const char* connections_flag) {
  if (given.is_script) given.push = {.overwrite = true, .trusts_shards = true};
  return given.place.flags(connections_flag) + given.project.flags() +
         (given.is_script ? std::vector<Flag>() : given.push.flags()) +
         std::vector<Flag>{{"--json", "", "Print JSON", &given.json}};
}

Command push_command(const std::shared_ptr<UploadArguments>& given) {
  std::vector<Flag> flags = {
      {"--build-dir", "DIR", "Take what is in DIR/artifacts", &given->build_folder, given->is_script},
      {"--stage", "NAME", "Only what this stage produces, with a record of that; or all", &given->stage,
       given->is_script},
      {"--exclude-artifacts", "LIST", "Neither take nor expect these", &given->excluded_artifacts},
      compression_flag(given->compression),
      compression_level_flag(given->level),
      ignored_flag("--compress-concurrency", "N")};
  if (!given->is_script)
    flags.push_back({"inputs", "PATH", "Archives, artifacts' folders, or folders of those", &given->inputs});
  return {.name = "artifact push",
          .summary = given->is_script ? "Upload a stage's artifacts, in place of any that are there"
                                      : "Upload artifacts, unless they disagree with what is there",
          .example = "anyccl artifact push build/artifacts --stage comm-libs --store 's3://builds/{run}-{platform}'",
          .flags = flags + upload_flags(*given, "--upload-concurrency"),
          .run = with_arguments(given, push)};
}

constexpr const char* kCopyExample =
    " --source-run-id 20792676051 --stage compiler-runtime,math-libs --amdgpu-families gfx94X-dcgpu";

Command copy_command(const std::shared_ptr<UploadArguments>& given) {
  const std::vector<Flag> flags = {
      {"--source-run-id", "ID", "The run to copy from", &given->source.run_id, true},
      {"--source-repository", "OWNER/NAME", "That run's repository (default: GITHUB_REPOSITORY, or ROCm/TheRock)",
       &given->source.repository},
      {"--source-store", "LOCATION", "That run's store (default: as --store)", &given->source.store},
      {"--stage", "LIST", "The stages whose artifacts are copied", &given->stage, true},
      {"--dry-run", "", "Only list what would be copied", &given->is_dry_run}};
  return {.name = "artifact copy",
          .summary = "Copy what some stages produced from another run to this one",
          .example = concat("anyccl artifact copy", kCopyExample),
          .flags = flags + given->families.flags() + upload_flags(*given, "--concurrency"),
          .run = with_arguments(given, copy)};
}

}  // namespace

Commands artifact_push_commands() {
  const auto given = std::make_shared<UploadArguments>();
  return {push_command(given), copy_command(given)};
}

Commands artifact_manager_push_commands() {
  const auto given = std::make_shared<UploadArguments>();
  given->is_script = true;
  given->project.platform = base::environment("THEROCK_PLATFORM").value_or(given->project.platform);
  return {as_script(push_command(given), "artifact_manager.py push", " --stage comm-libs --build-dir build",
                    given->project),
          as_script(copy_command(given), "artifact_manager.py copy", kCopyExample, given->project)};
}

}  // namespace anyccl::cli
