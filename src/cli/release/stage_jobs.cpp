// The commands that derive CI's jobs.
#include <filesystem>

#include "cli/release/json_report.hpp"
#include "cli/release/project.hpp"
#include "release/topology/matrix.hpp"
#include "release/topology/projects.hpp"
#include "release/topology/test_table.hpp"

namespace anyccl::cli {
namespace {

using namespace release::topology;
using base::concat;
using release::has;

struct JobArguments {
  ProjectArguments project;
  Names families;
  std::string event;
  Names projects;
  Names labels;
  std::string tests;
  std::string test_type = "standard";
  bool workflow = false;
  bool github_output = false;
  bool json = false;
};

// Returns the families that were named, and those of the event. If neither is given, it returns those of a pull
// request.
Names chosen_families(const JobArguments& given, const FamilyTable& table, const std::string& platform) {
  const Names named = as_usage([&] { return table.resolve(items_of(given.families)); });
  Names families;
  if (!given.event.empty() || named.empty()) {
    const auto event = given.event.empty() ? kEventNames.begin() : std::ranges::find(kEventNames, given.event);
    if (event == kEventNames.end())
      throw UsageError(concat("--event takes ", base::join(kEventNames, ", "), ", not '", given.event, "'"));
    families = table.built_for(static_cast<Event>(event - kEventNames.begin()), platform);
  }
  for (const std::string& family : named) {
    const CiFamily* row = release::find_named(table.ci, family);
    if (row != nullptr && !row->platforms.contains(platform)) {
      print_warning(concat(family, " is left out: the family table does not have it on ", platform));
    } else {
      release::add_new(families, {family});
    }
  }
  if (families.empty())
    throw UsageError("there is no GPU family for " + platform + "; name some with --amdgpu-families");
  return families;
}

// The lists of needs can have millions of names in all, so they are moved into their objects last. An object that grows
// copies what it holds.
Json json_of(const Matrix& matrix, const FamilyTable& table) {
  Json stages = Json::array();
  for (const PlannedStage& stage : matrix.stages) {
    Json jobs = Json::array();
    for (const BuildJob& job : stage.jobs) {
      const Names targets = table.targets_of(stage.per_arch ? Names{job.family} : stage.dist_families);
      jobs.push_back(Json::object({{"name", job.name},
                                   {"stage", stage.name},
                                   {"amdgpu_family", job.family},
                                   {"amdgpu_targets", base::join(targets, ",")},
                                   {"dist_amdgpu_families", base::join(stage.dist_families, ";")},
                                   {"needs", nullptr}}));
      jobs.back()["needs"] = job.needs;
    }
    stages.push_back(Json::object({{"name", stage.name},
                                   {"type", stage.per_arch ? "per-arch" : "generic"},
                                   {"level", stage.level},
                                   {"needs", nullptr},
                                   {"jobs", nullptr}}));
    stages.back()["needs"] = stage.needs;
    stages.back()["jobs"] = std::move(jobs);
  }
  std::vector<Json> omitted;
  std::ranges::transform(matrix.omitted, std::back_inserter(omitted), [](const Matrix::Omission& omission) {
    return Json::object({{"name", omission.stage}, {"reason", omission.reason}});
  });
  Json report = Json::object({{"platform", matrix.platform},
                              {"dist_amdgpu_families", base::join(matrix.dist_families, ";")},
                              {"stages", nullptr},
                              {"omitted", omitted}});
  report["stages"] = std::move(stages);
  return report;
}

void print_matrix(Matrix matrix) {
  std::ranges::stable_sort(matrix.stages, {}, &PlannedStage::level);
  for (const PlannedStage& stage : matrix.stages) {
    const bool is_filtered = !stage.per_arch && stage.dist_families != matrix.dist_families;
    for (const BuildJob& job : stage.jobs) {
      print_line(concat(stage.level + 1, ". ", job.name,
                        is_filtered ? ", for " + base::join(stage.dist_families, ", ") : "",
                        job.needs.empty() ? "" : ", after ", base::join(job.needs, ", ")));
    }
  }
  for (const Matrix::Omission& omission : matrix.omitted)
    print_line(concat("-- ", omission.stage, ": ", omission.reason));
}

// Returns the path relative to the root of the checkout, which is where a job runs.
std::string from_repository(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return path;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path));
  for (fs::path folder = whole; folder != folder.root_path();) {
    folder = folder.parent_path();
    if (fs::exists(folder / ".git")) return whole.lexically_relative(folder);
  }
  return fs::relative(whole);
}

int matrix(const JobArguments& given) {
  const Project project(given.project, Project::Strictness::checked);
  const std::string platform = platform_named(given.project.platform);
  std::optional<NameSet> wanted;
  if (const Names names = items_of(given.projects); !names.empty()) {
    const SubprojectIndex projects(project.topology);
    as_usage([&] { projects.expect(names); });
    wanted = projects.needed_stages(names);
  }
  const Matrix planned =
      plan_matrix(project.topology, platform, chosen_families(given, project.families, platform), wanted);
  for (const Matrix::Omission& omission : planned.omitted) {
    if (omission.is_surprising) print_warning(concat("the stage ", omission.stage, " has no job: ", omission.reason));
  }
  if (given.github_output) set_github_outputs({{"matrix", json_report_line(json_of(planned, project.families))}});
  if (given.workflow) {
    print_verbatim(
        workflow_of(planned, from_repository(project.topology.file), from_repository(project.topology.families_file)));
  } else if (given.json) {
    print_json_report(json_of(planned, project.families));
  } else {
    print_matrix(planned);
  }
  return kSuccess;
}

// Returns the jobs that a list selects. An empty list, or one with a *, selects all.
Names selected_by(const Names& lists, const std::vector<TestJob>& jobs) {
  Names known = release::names_of(jobs);
  Names names = items_of(lists);
  if (names.empty() || has(names, "*")) return known;
  for (std::string& name : names) {
    if (name.starts_with("test:")) name.erase(0, name.find(':') + 1);
    const auto found = std::ranges::find(known, base::lower_case(name), base::lower_case);
    if (found == known.end())
      throw UsageError(concat("there is no test job '", name, "'", release::suggest(name, known)));
    name = *found;
  }
  return names;
}

int tests(const JobArguments& given) {
  const std::string platform = platform_named(given.project.platform);
  const std::string path =
      !given.tests.empty() ? given.tests : Project(given.project, Project::Strictness::as_therock).topology.tests_file;
  if (path.empty()) throw UsageError("the topology names no table of tests; give --tests FILE");
  const FamilyTable table = family_table(given.project);
  release::Findings findings;
  const std::vector<TestJob> jobs = read_test_table(path, findings);
  check_test_table(jobs, table);
  throw_on_findings(findings, release::Severity::error);
  const Names by_project = selected_by(given.projects, jobs);
  const Names by_label = selected_by(given.labels, jobs);

  std::vector<Json> sanity;
  std::vector<Json> others;
  for (const std::string& family : chosen_families(given, table, platform)) {
    for (const TestJob& job : jobs) {
      // The sanity job is always selected, because the other jobs wait for it.
      const bool is_sanity = job.name == "sanity";
      if (!runs_on(job, platform, family, table) ||
          !(is_sanity || (has(by_project, job.name) && has(by_label, job.name))))
        continue;
      const TestJob::OnPlatform& there = job.platforms.at(platform);
      const int64_t shards = base::lower_case(given.test_type) == "quick" ? 1 : there.shards;
      for (int64_t shard = 1; shard <= shards; ++shard) {
        (is_sanity ? sanity : others)
            .push_back(Json::object({{"name", job.name},
                                     {"job_name", there.job_name},
                                     {"platform", platform},
                                     {"amdgpu_family", family},
                                     {"test_type", given.test_type},
                                     {"shard", shard},
                                     {"total_shards", shards},
                                     {"multi_gpu", there.multi_gpu.has_value()},
                                     {"extra", job.extra}}));
      }
      if (!given.json) {
        print_line(concat(family, ": ", there.job_name, shards > 1 ? concat(", in ", shards, " shards") : "",
                          there.multi_gpu ? ", on several GPUs" : ""));
      }
    }
  }
  if (given.github_output)
    set_github_outputs({{"sanity", json_report_line(sanity)}, {"jobs", json_report_line(others)}});
  if (given.json) print_json_report(Json::object({{"sanity", sanity}, {"jobs", others}}));
  return kSuccess;
}

}  // namespace

Commands stage_job_commands() {
  const auto given = std::make_shared<JobArguments>();
  const std::vector<Flag> common =
      given->project.flags() +
      std::vector<Flag>{
          {"--amdgpu-families", "LIST...", "GPU families or targets", &given->families},
          {"--event", "NAME",
           "The families that CI builds on pull_request (the default without a list), push or schedule", &given->event},
          {"--json", "", "Print JSON", &given->json}};
  return {
      {.name = "stage matrix",
       .summary = "Derive the build jobs of CI, and their order",
       .example = "anyccl stage matrix --event push --workflow > .github/workflows/stages.yml",
       .flags =
           common +
           std::vector<Flag>{{"--projects", "NAME...", "Only the stages that these need", &given->projects},
                             {"--workflow", "", "Print a reusable workflow for GitHub Actions", &given->workflow},
                             {"--gha-output", "", "Set the step's output matrix to the JSON", &given->github_output}},
       .run = with_arguments(given, matrix)},
      {.name = "stage tests",
       .summary = "Derive the test jobs of CI from a table of tests",
       .example = "anyccl stage tests --tests tests.toml --amdgpu-families gfx94X-dcgpu",
       .flags = common +
                std::vector<Flag>{
                    {"--tests", "FILE", "The table (default: the topology's)", &given->tests},
                    {"--projects", "NAME...", "Only these jobs", &given->projects},
                    {"--labels", "NAME...", "Of those, only these, with or without test: in front", &given->labels},
                    {"--test-type", "NAME", "Handed on to the jobs (standard); quick has one shard", &given->test_type},
                    {"--gha-output", "", "Set the step's outputs sanity and jobs", &given->github_output}},
       .run = with_arguments(given, tests)}};
}

}  // namespace anyccl::cli
