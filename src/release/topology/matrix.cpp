#include "release/topology/matrix.hpp"

#include "release/support/error.hpp"
#include "release/support/json_string.hpp"

namespace anyccl::release::topology {
namespace {

using base::concat;

bool builds_anything(const Topology& topology, const BuildStage& stage, const std::string& platform) {
  return std::ranges::any_of(topology.artifacts_named(topology.produced(stage)),
                             [&](const Artifact* artifact) { return artifact->is_expected_on(platform); });
}

BuildJob job_of(const std::string& stage, const std::string& family, const std::vector<const PlannedStage*>& needs) {
  BuildJob job{family.empty() ? stage : concat(stage, " (", family, ")"), family, {}};
  job.needs.reserve(needs.size());
  for (const PlannedStage* before : needs) {
    // If a filter has left this family out of that stage, wait for all of its jobs, since they make the generic
    // archives.
    const bool has_own = before->per_arch && has(before->dist_families, family);
    for (const BuildJob& other : before->jobs) {
      if (!has_own || other.family == family) job.needs.push_back(other.name);
    }
  }
  return job;
}

// Escapes each ${{, because GitHub Actions would evaluate an expression even inside quotes.
std::string without_expressions(std::string text) {
  constexpr std::string_view kEscaped = "${{ '${{' }}";
  for (size_t at = 0; (at = text.find("${{", at)) != std::string::npos; at += kEscaped.size())
    text.replace(at, 3, kEscaped);
  return text;
}

// YAML accepts the strings and arrays of JSON.
std::string yaml(const std::string& value) { return without_expressions(json_string(value)); }
std::string yaml(const Names& values) { return without_expressions(json_string_list(values)); }

// A job's id cannot begin with a digit.
std::string job_id(const std::string& stage) {
  return std::isdigit(static_cast<unsigned char>(stage[0])) ? "_" + stage : stage;
}

}  // namespace

Matrix plan_matrix(const Topology& topology, const std::string& platform, const Names& families,
                   const std::optional<NameSet>& wanted) {
  const std::vector<BuildStage>& stages = topology.stages;
  const Digraph needs = topology.stage_graph();
  const DepthFirstSearch search = search_depth_first(needs);
  if (!search.cycles.empty())
    throw_error(topology.file, ": the stage ", stages[search.cycles[0][0]].name, " needs itself, in a cycle");
  std::vector<size_t> starts;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (!wanted || wanted->contains(stages[i].name)) starts.push_back(i);
  }
  std::vector<bool> is_needed(stages.size());
  for (const size_t i : reachable(needs, starts)) is_needed[i] = true;

  Matrix matrix{platform, families, {}, {}};
  matrix.stages.reserve(stages.size());  // `plans` points into it.
  std::vector<const PlannedStage*> plans(stages.size());
  std::vector<bool> is_impossible(stages.size());
  for (const size_t i : search.order) {
    const BuildStage& stage = stages[i];
    PlannedStage planned{
        stage.name, stage.is_per_arch(), 0, {}, topology.filter_families(stage, families).value_or(families), {}};
    const auto blocker = std::ranges::find_if(needs[i], [&](size_t other) -> bool { return is_impossible[other]; });
    if (!is_needed[i]) {
      matrix.omitted.push_back({stage.name, "the projects do not need it"});
    } else if (!builds_anything(topology, stage, platform)) {
      matrix.omitted.push_back({stage.name, "it builds nothing on " + platform});
    } else if (planned.dist_families.empty() || blocker != needs[i].end()) {
      matrix.omitted.push_back({stage.name,
                                planned.dist_families.empty()
                                    ? "its filter admits none of " + base::join(families, ", ")
                                    : "it needs " + stages[*blocker].name,
                                true});
      is_impossible[i] = true;
    } else {
      std::vector<const PlannedStage*> earlier;
      planned.needs.reserve(needs[i].size());
      for (const size_t other : needs[i]) {
        if (plans[other] == nullptr) continue;
        earlier.push_back(plans[other]);
        planned.needs.push_back(plans[other]->name);
        planned.level = std::max(planned.level, plans[other]->level + 1);
      }
      for (const std::string& family : planned.per_arch ? planned.dist_families : Names{""})
        planned.jobs.push_back(job_of(stage.name, family, earlier));
      plans[i] = &matrix.stages.emplace_back(std::move(planned));
    }
  }
  return matrix;
}

std::string workflow_of(const Matrix& matrix, const std::string& topology_file, const std::string& families_file) {
  std::string text = R"(# Written by `anyccl stage matrix --workflow`.
name: Staged build
on:
  workflow_call:
    inputs:
      store:
        description: Where the jobs pass artifacts to each other, such as s3://bucket/{run}-{platform}
        type: string
        required: true
      runner:
        description: The label of machines that have anyccl, the compilers, and access to the store
        type: string
        required: true
permissions:
  contents: read
env:
  STORE: ${{ inputs.store }}
)";
  text += concat("  TOPOLOGY: ", yaml(topology_file), "\n  FAMILY_TABLE: ", yaml(families_file),
                 "\n  PLATFORM: ", yaml(matrix.platform),
                 "\n  DIST_FAMILIES: ", yaml(base::join(matrix.dist_families, ";")), "\njobs:\n");
  for (const PlannedStage& stage : matrix.stages) {
    Names needs;
    std::ranges::transform(stage.needs, std::back_inserter(needs), job_id);
    text += concat("  ", yaml(job_id(stage.name)), ":\n    runs-on: ${{ inputs.runner }}\n");
    if (!needs.empty()) text += concat("    needs: ", yaml(needs), "\n");
    if (stage.per_arch)
      text += concat(
          "    strategy:\n      fail-fast: false\n      matrix:\n        family: ", yaml(stage.dist_families), "\n");
    text += concat("    env:\n      STAGE: ", yaml(stage.name),
                   "\n      FAMILY: ", stage.per_arch ? "${{ matrix.family }}" : "\"\"", R"(
    steps:
      - uses: actions/checkout@v5
      - name: Check out the stage's submodules
        run: anyccl stage list --topology "$TOPOLOGY" --stage "$STAGE" --platform "$PLATFORM" --only submodules |
          xargs -r -I '{}' git config -f .gitmodules 'submodule.{}.path' |
          xargs -r -d '\n' git submodule update --init --depth 1 --
        shell: bash
      - name: Build
        run: anyccl stage build --topology "$TOPOLOGY" --stage "$STAGE" --platform "$PLATFORM" --store "$STORE"
          --family-table "$FAMILY_TABLE" --amdgpu-families "$FAMILY" --dist-amdgpu-families "$DIST_FAMILIES"
        shell: bash
)");
  }
  return text;
}

}  // namespace anyccl::release::topology
