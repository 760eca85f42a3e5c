// The commands that say what is in a topology, and what is wrong with it.
#include "cli/release/json_report.hpp"
#include "cli/release/project.hpp"
#include "release/topology/cmake.hpp"
#include "release/topology/graph.hpp"
#include "release/topology/test_table.hpp"

namespace anyccl::cli {
namespace {

using namespace release::topology;
using base::concat;
using release::Finding;
using release::Severity;

struct DescriptionArguments {
  ProjectArguments project;
  std::string stage;
  std::string tests;
  std::string only;
  std::string format = "mermaid";
  bool strict = false;
  bool json = false;
};

int check(const DescriptionArguments& given) {
  Project project(given.project, Project::Strictness::none);
  release::Findings& findings = project.findings();
  const Topology& topology = project.topology;
  const std::string tests = given.tests.empty() ? topology.tests_file : given.tests;
  if (!tests.empty()) check_test_table(read_test_table(tests, findings), project.families);
  const auto key = [](const Finding& each) { return std::tie(each.place.file, each.place.line, each.message); };
  std::ranges::sort(findings, {}, key);
  findings.erase(std::ranges::unique(findings, {}, key).begin(), findings.end());

  std::vector<Json> list;
  for (const auto& [severity, place, message] : findings) {
    const char* level = severity == Severity::warning ? "warning" : "error";
    list.push_back(
        Json::object({{"severity", level}, {"file", place.file}, {"line", place.line}, {"message", message}}));
    if (!given.json) print_line(concat(location_prefix(place), level, ": ", message));
  }
  const auto warnings = std::ranges::count(findings, Severity::warning, &Finding::severity);
  const auto errors = std::ssize(findings) - warnings;
  if (given.json) {
    print_json_report(Json::object({{"errors", errors}, {"warnings", warnings}, {"findings", list}}));
  } else {
    print_line(concat(errors, errors == 1 ? " error and " : " errors and ", warnings,
                      warnings == 1 ? " warning" : " warnings"));
  }
  return errors != 0 || (given.strict && warnings != 0) ? kFailure : kSuccess;
}

std::vector<std::pair<std::string, Names>> lists_of(const Topology& topology, const BuildStage& stage,
                                                    const std::string& platform) {
  const auto listed = [](const NameSet& names) { return Names(names.begin(), names.end()); };
  Names submodules;
  Names external_sources;
  for (const SourceSet* set : topology.sources(stage, platform)) {
    release::add_new(submodules, set->submodules);
    release::add_new(external_sources, release::names_of(set->external_sources));
  }
  return {{"needs", topology.needs(stage)},
          {"produced", listed(topology.produced(stage))},
          {"inbound", listed(topology.inbound(stage))},
          {"submodules", submodules},
          {"external_sources", external_sources},
          {"python_requires", topology.python_requires(stage)}};
}

int list(const DescriptionArguments& given) {
  const Project project(given.project, Project::Strictness::as_therock);
  if (!given.only.empty() && (given.stage.empty() || given.json))
    throw UsageError("--only needs --stage, and takes no --json");
  std::vector<Json> stages;
  for (const BuildStage& stage :
       given.stage.empty() ? project.topology.stages : std::vector{project.stage(given.stage)}) {
    const auto lists = lists_of(project.topology, stage, platform_named(given.project.platform));
    if (!given.only.empty()) {
      const auto found = std::ranges::find(lists, given.only, [](const auto& named) { return named.first; });
      if (found == lists.end()) throw UsageError("there is no list named '" + given.only + "'");
      std::ranges::for_each(found->second, print_line);
      continue;
    }
    Json members = {{"name", stage.name}, {"type", stage.type}, {"description", stage.description}};
    if (!given.json)
      print_line(concat(stage.name, " (", stage.type, ")", stage.description.empty() ? "" : ": ", stage.description));
    for (const auto& [name, items] : lists) {
      members[name] = items;
      if (!given.json && !items.empty()) print_line(concat("  ", name, ": ", base::join(items, ", ")));
    }
    stages.push_back(members);
  }
  if (given.json) print_json_report(Json::object({{"stages", stages}}));
  return kSuccess;
}

int graph(const DescriptionArguments& given) {
  const std::string format = base::lower_case(given.format);
  if (format != "mermaid" && format != "dot")
    throw UsageError("--format takes mermaid or dot, not '" + given.format + "'");
  const Project project(given.project, Project::Strictness::as_therock);
  print_document((format == "dot" ? dot_graph : mermaid_graph)(project.topology), given.json);
  return kSuccess;
}

int families(const DescriptionArguments& given) {
  const FamilyTable table = family_table(given.project);
  std::vector<Json> rows;
  for (const auto& [name, targets] : table.families) {
    const CiFamily* row = release::find_named(table.ci, name);
    std::optional<std::string> from;
    if (row != nullptr && row->platforms.contains(platform_named(given.project.platform)))
      from = kEventNames[static_cast<size_t>(row->from)];
    rows.push_back(Json::object({{"name", name}, {"targets", targets}, {"ci_from", value_or_null(from)}}));
    if (!given.json)
      print_line(concat(name, ": ", base::join(targets, " "), from ? " (in CI from " + *from + ")" : ""));
  }
  if (given.json) print_json_report(Json::object({{"families", rows}}));
  return kSuccess;
}

int cmake(const DescriptionArguments& given) {
  const Project project(given.project, Project::Strictness::checked);
  print_document(cmake_variables(project.topology, project.families, platform_named(given.project.platform)),
                 given.json);
  return kSuccess;
}

}  // namespace

Commands stage_description_commands() {
  const auto given = std::make_shared<DescriptionArguments>();
  const std::vector<Flag> common = given->project.flags();
  const Flag json{"--json", "", "Print JSON", &given->json};
  return {{.name = "stage check",
           .summary = "Report every fault of a topology, its family table and its tests",
           .example = "anyccl stage check --topology BUILD_TOPOLOGY.toml",
           .flags = common + std::vector<Flag>{{"--tests", "FILE", "The table of tests (default: the topology's)",
                                                &given->tests},
                                               {"--strict", "", "Exit with 1 for a warning too", &given->strict},
                                               json},
           .run = with_arguments(given, check)},
          {.name = "stage list",
           .summary = "Show the artifacts that each stage produces and takes in, and its sources",
           .example = "anyccl stage list --stage comm-libs --only inbound",
           .flags = common + std::vector<Flag>{{"--stage", "NAME", "Only this stage", &given->stage},
                                               {"--only", "LIST",
                                                "Print one list, a line for each item: needs, produced, inbound, "
                                                "submodules, external_sources or python_requires",
                                                &given->only},
                                               json},
           .run = with_arguments(given, list)},
          {.name = "stage graph",
           .summary = "Draw the stages",
           .example = "anyccl stage graph --format dot | dot -Tsvg > stages.svg",
           .flags = common + std::vector<Flag>{{"--format", "NAME", "mermaid (default) or dot", &given->format}, json},
           .run = with_arguments(given, graph)},
          {.name = "stage families",
           .summary = "List the GPU families and their targets",
           .example = "anyccl stage families --json",
           .flags = common + std::vector<Flag>{json},
           .run = with_arguments(given, families)},
          {.name = "stage cmake",
           .summary = "Print the topology as variables, for the CMake module AnycclStages",
           .example = "anyccl stage cmake --topology BUILD_TOPOLOGY.toml",
           .flags = common + std::vector<Flag>{{"--cmake-prefix", "NAME", "How the project's variables begin",
                                                &given->project.cmake_prefix},
                                               json},
           .run = with_arguments(given, cmake)}};
}

}  // namespace anyccl::cli
