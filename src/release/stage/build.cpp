#include "release/stage/build.hpp"

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/path_list.hpp"
#include "base/process.hpp"
#include "release/artifact/folder.hpp"
#include "release/artifact/name.hpp"
#include "release/artifact/pack.hpp"
#include "release/fatbin/split.hpp"
#include "release/files/folders.hpp"
#include "release/store/fetch.hpp"
#include "release/store/selection.hpp"
#include "release/topology/cmake.hpp"

namespace anyccl::release::stage {
namespace {

namespace fs = std::filesystem;
using artifact::ArtifactName;
using base::concat;

class StageJob {
 public:
  StageJob(const topology::Topology& topology, const topology::FamilyTable& families, const BuildRequest& request,
           Reporter& reporter)
      : topology_(topology),
        table_(families),
        request_(request),
        reporter_(reporter),
        stage_(topology.stage(request.stage)),
        folder_(fs::absolute(request.build_folder)),
        dist_families_(request.dist_families.empty() ? request.families : request.dist_families) {
    if (lies_within(request.source_folder, folder_))
      throw_error("the build folder cannot hold the sources; name another");
    if (const std::optional<Names> admitted = topology.filter_families(stage_, dist_families_)) {
      if (admitted->empty()) {
        throw_error("the filter of the stage ", stage_.name, " admits none of the distribution's families (",
                    dist_families_.empty() ? "give --dist-amdgpu-families" : base::join(dist_families_, ", "), ")");
      }
      dist_families_ = *admitted;
    }
  }

  void fetch(store::Store& store) const {
    // Packing would replace the store's archives without any comparison.
    for (const std::string& path : store.local_paths({{"any"}})) {
      if (lies_within(path, folder_ / "archives"))
        throw_error("the store cannot lie in ", (folder_ / "archives").string(),
                    ", which this job writes; name another");
    }
    const Names& families = stage_.is_per_arch() ? request_.families : dist_families_;
    store::ArchiveSelection selection{
        .table = &table_,
        .families = families,
        .excluded_artifacts = request_.excluded_artifacts,
        .needs = store::needs_of(topology_, topology_.inbound(stage_), request_.platform, families)};
    // List the store even if there is nothing to fetch, so that an unreachable store is noticed before hours of
    // building.
    const std::vector<store::StoredFile> files = store.list(store::index_groups(selection));
    const auto [archives, warnings] = with_context(store.location(), [&] {
      selection.records = store::read_push_records(store, files);
      return store::select_archives(files, selection);
    });
    for (const std::string& warning : warnings) reporter_.warn(warning);
    if (!archives.empty()) reporter_.note(concat("== Fetching ", archives.size(), " archives from ", store.location()));
    const store::FetchRequest fetch{.output = folder_,
                                    .mode = artifact::UnpackMode::bootstrap,
                                    .connections = request_.push.connections,
                                    .other_inputs = {topology_.file, topology_.families_file}};
    store::fetch_archives(store, archives, fetch, reporter_);
  }

  void compile() const {
    reporter_.note("== Configuring " + stage_.name);
    Names configure = {"cmake", "-S", fs::absolute(request_.source_folder), "-B", folder_, "--no-warn-unused-cli"};
    const auto has_ninja = [](const std::string& bin) { return access((bin + "/ninja").c_str(), X_OK) == 0; };
    const auto is_generator = [](const std::string& argument) { return argument.starts_with("-G"); };
    if (!fs::exists(folder_ / "CMakeCache.txt") && !base::environment("CMAKE_GENERATOR") &&
        std::ranges::none_of(request_.cmake_arguments, is_generator) &&
        std::ranges::any_of(base::path_list("PATH"), has_ninja))
      configure.emplace_back("-GNinja");
    // Clear these settings, because the build folder may have been used for another stage or family before.
    for (const char* setting : {"_ENABLE_*", "_AMDGPU_FAMILIES", "_DIST_AMDGPU_FAMILIES"})
      configure.push_back("-U" + topology_.cmake_prefix + setting);
    add_new(configure,
            topology::cmake_arguments({.prefix = topology_.cmake_prefix,
                                       .families = base::join(request_.families, ";"),
                                       .dist_families = base::join(dist_families_, ";"),
                                       .features = topology::stage_features(topology_, stage_, request_.platform),
                                       .for_shell = false}));
    add_new(configure, {"-DAnycclStages_DIR=" + request_.module_folder, "-DANYCCL_STAGE=" + stage_.name,
                        "-DANYCCL_TOPOLOGY=" + fs::absolute(topology_.file).string(),
                        "-DANYCCL_CMAKE_PREFIX=" + topology_.cmake_prefix,
                        "-DANYCCL_FAMILY_TABLE=" +
                            (topology_.families_file.empty() ? "" : fs::absolute(topology_.families_file).string())});
    configure.insert(configure.end(), request_.cmake_arguments.begin(), request_.cmake_arguments.end());
    run(configure, "configuring");
    // Remove the artifacts of earlier builds, so that only what this one makes is pushed.
    remove_abandoned_files(folder_ / "artifacts");
    for (const topology::Artifact* artifact : topology_.artifacts_named(topology_.produced(stage_))) {
      for (const ArtifactName& part : parts_of(*artifact)) {
        artifact::expect_replaceable(folder_of(part));
        // Removing it in place could be interrupted, and leave a part of an artifact under its name.
        fs::rename(folder_of(part), ScratchFolder(folder_ / "artifacts").path() / "old");
      }
    }
    reporter_.note("== Building " + stage_.name);
    run({"cmake", "--build", folder_, "--target", "stage-" + stage_.name}, "building");
  }

  // Packs everything that the stage produces, and returns the paths of the archives.
  Names pack() const {
    reporter_.note("== Packing");
    const ScratchFolder split(folder_);
    std::vector<artifact::Fileset> filesets;
    Names missing;
    for (const topology::Artifact* artifact : topology_.artifacts_named(topology_.produced(stage_))) {
      if (has(request_.excluded_artifacts, artifact->name)) continue;
      const std::vector<ArtifactName> parts = parts_of(*artifact);
      const auto is_empty = [&](const ArtifactName& part) {
        return artifact::Fileset::of_folder(folder_of(part)).paths.empty();
      };
      if (std::ranges::all_of(parts, is_empty) && artifact->is_expected_on(request_.platform))
        missing.push_back(artifact->name);
      for (const ArtifactName& part : parts) {
        const std::string folder = folder_of(part);
        const auto is_sibling = [&](const ArtifactName& other) { return other.group() == part.group(); };
        // A project that splits its own artifacts, as TheRock does, leaves several folders for a component. Those are
        // not split again.
        if (!artifact->is_target_specific() || std::ranges::count_if(parts, is_sibling) > 1) {
          filesets.push_back(artifact::Fileset::of_folder(folder));
          continue;
        }
        for (const auto& made :
             fatbin::split_artifact({folder, split.path(), "", artifact->split_databases, {}}).artifacts)
          filesets.push_back(artifact::Fileset::of_folder(made.path));
      }
    }
    if (!missing.empty()) {
      throw_error("the stage ", stage_.name, " did not produce ", base::join(missing, ", "), ": ",
                  (folder_ / "artifacts").string(),
                  " has no such NAME_COMPONENT_FAMILY, or no file in it. If the build never makes that, name it in "
                  "--exclude-artifacts");
    }
    Names archives;
    for (const artifact::Packed& packed : artifact::pack_archives(filesets, folder_ / "archives", request_.compression))
      archives.push_back(packed.path);
    return archives;
  }

 private:
  void run(const Names& command, const char* doing) const {
    const int status = base::wait_for(base::spawn({command, {}, -1, STDERR_FILENO, -1, {}}));
    if (status != 0) throw_error(doing, " the stage ", stage_.name, " failed: cmake ", base::describe_end(status));
  }

  fs::path folder_of(const ArtifactName& part) const { return folder_ / "artifacts" / part.stem(); }

  std::vector<ArtifactName> parts_of(const topology::Artifact& artifact) const {
    std::vector<ArtifactName> parts;
    for (const std::string& path : base::find_paths(folder_ / "artifacts", "*")) {
      const std::optional<ArtifactName> name = ArtifactName::parse(fs::path(path).filename().string());
      if (name && name->name == artifact.name && fs::is_directory(path)) parts.push_back(*name);
    }
    return parts;
  }

  const topology::Topology& topology_;
  const topology::FamilyTable& table_;
  const BuildRequest& request_;
  Reporter& reporter_;
  const topology::BuildStage& stage_;
  fs::path folder_;
  Names dist_families_;
};

}  // namespace

std::vector<store::Pushed> build_stage(const topology::Topology& topology, const topology::FamilyTable& families,
                                       const BuildRequest& request, store::WritableStore& store, Reporter& reporter) {
  const StageJob job(topology, families, request, reporter);
  job.fetch(store);
  job.compile();
  const Names archives = job.pack();
  reporter.note("== Pushing to " + store.location());
  Names stems;
  std::ranges::transform(archives, std::back_inserter(stems),
                         [](const std::string& path) { return ArtifactName::of_path(path).stem(); });
  store::PushOptions options = request.push;
  options.just_packed = archives;
  options.records = {store::record_of(topology, topology.stage(request.stage), stems, request.excluded_artifacts)};
  return store::push_archives(store, archives, options, reporter);
}

}  // namespace anyccl::release::stage
