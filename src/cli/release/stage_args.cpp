// `anyccl stage args` has the same flags, standard output and exit status as TheRock's configure_stage.py.
#include "base/files.hpp"
#include "cli/release/json_report.hpp"
#include "cli/release/script_form.hpp"
#include "release/files/inputs.hpp"
#include "release/files/staged_file.hpp"
#include "release/topology/cmake.hpp"
#include "release/topology/projects.hpp"

namespace anyccl::cli {
namespace {

using namespace release::topology;
using base::concat;

struct CMakeArguments {
  ProjectArguments project;
  std::string stage;
  std::string families;
  std::string dist_families;
  std::string output_file;
  std::string build_folder;
  Names projects;
  bool manylinux = false;
  bool comments = false;
  bool one_line = false;
  bool prints = false;
  bool github_output = false;
  bool lists_stages = false;
  bool lists_projects = false;
  bool skip_stages = false;
  bool json = false;
};

int list_stages(const Topology& topology) {
  print_note("Available build stages:");
  for (const BuildStage& stage : topology.stages)
    print_note(concat("  ", stage.name, " (", stage.type, "): ", stage.description));
  return kSuccess;
}

int list_projects(const Topology& topology, const SubprojectIndex& projects) {
  print_note("Available projects (artifact: subprojects -> cmake flag):");
  const Names names = release::names_of(topology.artifacts);
  for (const std::string& name : NameSet(names.begin(), names.end())) {
    const Artifact& artifact = *release::find_named(topology.artifacts, name);
    const NameSet aliases = projects.aliases_of(artifact);
    print_note(concat("  ", name,
                      aliases.empty() ? "" : " [" + base::join({aliases.begin(), aliases.end()}, ", ") + "]", " -> ",
                      topology.cmake_prefix, "_ENABLE_", artifact.feature));
  }
  return kSuccess;
}

int print_unneeded_stages(const Topology& topology, const NameSet& needed, bool json) {
  Names stages = release::names_of(topology.stages);
  std::erase_if(stages, [&](const std::string& name) { return needed.contains(name); });
  std::ranges::sort(stages);
  if (json) print_json_report(Json::object({{"skip_stages", stages}}));
  if (!json) print_line(base::join(stages, ","));
  return kSuccess;
}

// The lists go to CMake unchanged, but a warning now is cheaper than a failed build later.
void warn_of_families(const char* flag, const std::string& list, const FamilyTable& table) {
  if (list.find_first_of(", ") != std::string::npos)
    return print_warning(concat(flag, " goes to CMake as it is, which needs ; between families"));
  for (const std::string& name : items_of({list})) {
    const std::optional<std::string> spelt = table.spell(name);
    if (spelt != name)
      print_warning(
          concat(flag, " has '", name, "', which is no family", spelt ? "; did you mean '" + *spelt + "'?" : ""));
  }
}

std::string admitted_families(const Topology& topology, const BuildStage& stage, const std::string& list) {
  const std::optional<Names> admitted =
      list.empty() ? std::nullopt : topology.filter_families(stage, base::split(list, ';'));
  if (admitted && admitted->empty())
    print_warning(concat("restrict_dist_families_regex leaves no family of '", list, "' for the stage ", stage.name));
  return admitted ? base::join(*admitted, ";") : list;
}

std::string subject_of(const CMakeArguments& given) {
  if (given.projects.empty()) return given.stage;
  Names projects;
  std::ranges::transform(given.projects, std::back_inserter(projects), project_in);
  return concat(given.stage.empty() ? "" : "stage " + given.stage + " + ", "projects: ", base::join(projects, ", "));
}

void write_output(const std::string& path, const std::string& text) {
  // A link or a device, such as /dev/stdout, is written through.
  const std::filesystem::file_status status = std::filesystem::symlink_status(path);
  if (exists(status) && !is_regular_file(status)) return base::replace_file(path, text);
  release::StagedFile file(path);
  file.append(text);
  file.commit();
}

int print_arguments(const CMakeArguments& given, CMakeRequest request, const Names& requirements) {
  const bool one_line = given.one_line || given.github_output;
  if (given.comments && !one_line) request.comment_subject = subject_of(given);
  request.for_shell = !given.json;
  const Names arguments = cmake_arguments(request);
  const std::string text = base::join(arguments, one_line ? " " : "\n");
  if (given.json) {
    print_json_report(Json::object({{"cmake_args", arguments}, {"python_requires", requirements}}));
  } else if (given.github_output) {
    set_github_outputs({{"cmake_args", text}, {"pip_install_cmd", base::join(requirements, " ")}});
  } else if (!given.output_file.empty()) {
    write_output(given.output_file, text + "\n");
  } else {
    print_verbatim(text + "\n");
  }
  return kSuccess;
}

int args(const CMakeArguments& given) {
  if (given.json && (given.comments || given.one_line || given.github_output || !given.output_file.empty() ||
                     given.lists_stages || given.lists_projects))
    throw UsageError("--json goes with no other form of output, and with neither --list-stages nor --list-projects");
  const Project project(given.project, Project::Strictness::as_therock);
  const Topology& topology = project.topology;
  if (!given.output_file.empty())
    release::Inputs({topology.file, topology.families_file}).expect_none_in(given.output_file);
  if (given.lists_stages) return list_stages(topology);
  if (given.lists_projects) return list_projects(topology, SubprojectIndex(topology, given.build_folder));
  if (given.skip_stages && given.projects.empty()) throw UsageError("--skip-stages requires --projects");
  if (given.stage.empty() && given.projects.empty())
    throw UsageError(
        "--stage or --projects is required unless --list-stages, --list-projects, or --skip-stages is specified");
  const BuildStage* stage = given.stage.empty() ? nullptr : &project.stage(given.stage);

  CMakeRequest request{topology.cmake_prefix, given.families, given.dist_families, {}, given.manylinux};
  if (given.projects.empty()) {
    request.features = stage_features(topology, *stage, given.project.platform);
  } else {
    const SubprojectIndex projects(topology, given.build_folder);
    if (!given.output_file.empty()) release::Inputs(projects.files()).expect_none_in(given.output_file);
    as_usage([&] { projects.expect(given.projects); });
    if (given.skip_stages) return print_unneeded_stages(topology, projects.needed_stages(given.projects), given.json);
    request.features = projects.features(given.projects, given.project.platform);
  }
  warn_of_families("--amdgpu-families", given.families, project.families);
  warn_of_families("--dist-amdgpu-families", given.dist_families, project.families);
  if (!release::has(kPlatforms, given.project.platform))
    print_warning("--platform is neither linux nor windows, so no feature is left out for it");
  if (stage != nullptr) request.dist_families = admitted_families(topology, *stage, given.dist_families);
  return print_arguments(given, request, stage != nullptr ? topology.python_requires(*stage) : Names());
}

Command args_command(const std::shared_ptr<CMakeArguments>& given) {
  const std::vector<Flag> flags = {
      {"--stage", "NAME", "The stage", &given->stage},
      {"--amdgpu-families", "LIST", "The job's own families, with ; between", &given->families},
      {"--dist-amdgpu-families", "LIST", "All the families that ship, with ; between", &given->dist_families},
      {"--cmake-prefix", "NAME", "How the variables begin (default: the topology's, or else THEROCK)",
       &given->project.cmake_prefix},
      {"--manylinux", "", "Add the Python interpreters of a manylinux image", &given->manylinux},
      {"--comments", "", "Add comments", &given->comments},
      {"--oneline", "", "Put all on one line", &given->one_line},
      {"--print", "", "Print them (the default)", &given->prints},
      {"--output-cmake-args", "FILE", "Write them there", &given->output_file},
      {"--gha-output", "", "Set the step's outputs cmake_args and pip_install_cmd", &given->github_output},
      {"--projects", "NAME...", "Enable these projects in place of the stage's features", &given->projects},
      {"--build-dir", "DIR", "A build folder with an artifact_subprojects.json", &given->build_folder},
      {"--skip-stages", "", "Print the stages that the projects do not need", &given->skip_stages},
      {"--list-stages", "", "List the stages, on standard error", &given->lists_stages},
      {"--list-projects", "", "List the projects, on standard error", &given->lists_projects},
      {"--json", "", "Print JSON", &given->json}};
  return {.name = "stage args",
          .summary = "Print a stage's CMake arguments, as TheRock's configure_stage.py does",
          .example = "anyccl stage args --stage comm-libs --dist-amdgpu-families 'gfx94X-dcgpu;gfx1151'",
          .flags = given->project.flags() + flags,
          .run = with_arguments(given, args)};
}

}  // namespace

Commands stage_args_commands() { return {args_command(std::make_shared<CMakeArguments>())}; }

Commands configure_stage_commands() {
  const auto given = std::make_shared<CMakeArguments>();
  return {as_script(args_command(given), "configure_stage.py", " --stage comm-libs --gha-output", given->project)};
}

}  // namespace anyccl::cli
