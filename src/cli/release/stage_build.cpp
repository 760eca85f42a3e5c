#include <filesystem>

#include "cli/release/progress.hpp"
#include "cli/release/project.hpp"
#include "cli/release/store_arguments.hpp"
#include "release/stage/build.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;

struct BuildArguments {
  ProjectArguments project;
  StoreArguments place;
  PushArguments push;
  std::string stage;
  Names families;
  Names dist_families;
  Names excluded_artifacts;
  Names cmake_arguments;
  std::string source_folder;
  std::string build_folder;
  std::string compression;
  bool json = false;
};

int build(const BuildArguments& given) {
  const Project project(given.project, Project::Strictness::checked);
  const std::string platform = platform_named(given.project.platform);
  const Names families = project.families_named(given.families);
  if (project.stage(given.stage).is_per_arch() && families.size() != 1)
    throw UsageError("the stage " + given.stage + " is built once for each family; give one with --amdgpu-families");
  const std::string job = families.empty() ? given.stage : given.stage + "-" + base::join(families, "-");
  const release::stage::BuildRequest request{
      .stage = given.stage,
      .platform = platform,
      .families = families,
      .dist_families = project.families_named(given.dist_families),
      .source_folder = given.source_folder.empty() ? fs::absolute(project.topology.file).parent_path().string()
                                                   : given.source_folder,
      .build_folder = given.build_folder.empty() ? "build/" + job : given.build_folder,
      .cmake_arguments = given.cmake_arguments,
      .excluded_artifacts = items_of(given.excluded_artifacts),
      .module_folder =
          (fs::read_symlink("/proc/self/exe").parent_path() / ANYCCL_BIN_TO_STAGES_MODULE).lexically_normal(),
      .compression = compression_named(given.compression),
      .push = given.push.options(given.place)};
  ProgressDisplay progress;
  release::store::DownloadCache cache(given.place.cache, progress);
  const auto store = store_to_push_to(given.place, platform, cache, progress);
  print_pushed(build_stage(project.topology, project.families, request, *store, progress), store->location(),
               given.json);
  return kSuccess;
}

}  // namespace

Commands stage_build_commands() {
  const auto given = std::make_shared<BuildArguments>();
  const std::vector<Flag> flags = {
      {"--stage", "NAME", "The stage", &given->stage, true},
      {"--amdgpu-families", "FAMILY", "The job's family, in a per-arch stage", &given->families},
      {"--dist-amdgpu-families", "LIST", "All the families that ship (default: the job's)", &given->dist_families},
      {"--source-dir", "DIR", "The CMake project (default: the topology's folder)", &given->source_folder},
      {"--build-dir", "DIR", "The build folder (default: build/STAGE or build/STAGE-FAMILY)", &given->build_folder},
      {"--cmake-prefix", "NAME", "How the project's variables begin", &given->project.cmake_prefix},
      {"--exclude-artifacts", "LIST", "Neither fetch nor push these", &given->excluded_artifacts},
      compression_flag(given->compression),
      {"--json", "", "Print JSON", &given->json},
      {"cmake-arguments", "ARGUMENT", "After --, for configuring", &given->cmake_arguments}};
  return {{.name = "stage build",
           .summary = "Run one job: fetch, configure, build, split, pack and push",
           .example = "anyccl stage build --stage math --amdgpu-families gfx94X-dcgpu --store s3://builds/1234 -- "
                      "-DCMAKE_BUILD_TYPE=Release",
           .flags = given->project.flags() + flags + given->place.flags() + given->push.flags(),
           .run = with_arguments(given, build)}};
}

}  // namespace anyccl::cli
