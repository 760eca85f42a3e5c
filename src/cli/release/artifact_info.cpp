// The commands that describe stages as TheRock's artifact_manager.py does.
#include "cli/release/json_report.hpp"
#include "cli/release/script_form.hpp"

namespace anyccl::cli {
namespace {

using namespace release::topology;
using base::concat;

struct InfoArguments {
  ProjectArguments project;
  std::string stage;
  Names families;
  bool json = false;
};

Json summary_of(const Topology& topology, const BuildStage& stage) {
  return Json::object({{"name", stage.name},
                       {"type", stage.type},
                       {"description", stage.description},
                       {"groups", stage.groups},
                       {"inbound", topology.inbound(stage)},
                       {"produced", topology.produced(stage)}});
}

void print_artifacts(const Topology& topology, const char* title, const NameSet& names) {
  print_line("");
  print_line(concat(title, " artifacts (", names.size(), "):"));
  for (const std::string& name : names) {
    const Artifact* artifact = topology.find_artifact(name);
    print_line(concat("  - ", name, artifact != nullptr ? " (" + artifact->type + ")" : ""));
  }
}

int show_stage(const InfoArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  const BuildStage& stage = project.stage(given.stage);
  if (given.json) {
    print_json_report(summary_of(project.topology, stage));
    return kSuccess;
  }
  print_line("Stage: " + stage.name);
  print_line("Type: " + stage.type);
  print_line("Description: " + stage.description);
  print_line("Artifact groups: " + base::join(stage.groups, ", "));
  print_artifacts(project.topology, "Inbound", project.topology.inbound(stage));
  print_artifacts(project.topology, "Produced", project.topology.produced(stage));
  if (const Names families = items_of(given.families); !families.empty()) {
    print_line("");
    print_line("Target families: generic, " + base::join(families, ", "));
  }
  return kSuccess;
}

int show_all_stages(const InfoArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  const Topology& topology = project.topology;
  if (given.json) {
    Json stages = Json::array();
    for (const BuildStage& stage : topology.stages) stages.push_back(summary_of(topology, stage));
    print_json_report(Json::object({{"stages", stages}}));
    return kSuccess;
  }
  print_line("Build stages:");
  for (const BuildStage& stage : topology.stages) {
    print_line("");
    print_line(concat("  ", stage.name, " (", stage.type, ")"));
    print_line("    " + stage.description);
    print_line("    Groups: " + base::join(stage.groups, ", "));
    print_line(concat("    Inbound: ", topology.inbound(stage).size(), " artifacts"));
    print_line(concat("    Produces: ", topology.produced(stage).size(), " artifacts"));
  }
  return kSuccess;
}

Commands info_commands(const std::shared_ptr<InfoArguments>& given) {
  const std::vector<Flag> common =
      given->project.flags() + std::vector<Flag>{{"--json", "", "Print JSON", &given->json}};
  return {{.name = "artifact info",
           .summary = "Show the artifacts that a stage takes in and produces",
           .example = "anyccl artifact info --stage comm-libs",
           .flags = std::vector<Flag>{{"--stage", "NAME", "The stage", &given->stage, true},
                                      {"--amdgpu-families", "LIST", "Families to name at the end", &given->families}} +
                    common,
           .run = with_arguments(given, show_stage)},
          {.name = "artifact list-stages",
           .summary = "List the stages, with the numbers of their artifacts",
           .example = "anyccl artifact list-stages",
           .flags = common,
           .run = with_arguments(given, show_all_stages)}};
}

}  // namespace

Commands artifact_info_commands() { return info_commands(std::make_shared<InfoArguments>()); }

Commands artifact_manager_info_commands() {
  const auto given = std::make_shared<InfoArguments>();
  const Commands own = info_commands(given);
  return {as_script(own[0], "artifact_manager.py info", " --stage comm-libs", given->project),
          as_script(own[1], "artifact_manager.py list-stages", "", given->project)};
}

}  // namespace anyccl::cli
