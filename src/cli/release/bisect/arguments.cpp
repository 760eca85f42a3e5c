#include "cli/release/bisect/arguments.hpp"

#include <array>

#include "base/environment.hpp"
#include "base/files.hpp"

namespace anyccl::cli {

namespace fs = std::filesystem;
namespace bisect = release::bisect;

std::vector<Flag> BisectArguments::source_flags() {
  return {{"--repo", "DIR|OWNER/NAME", "A clone (default: this folder's), or a repository on GitHub",
           &settings.range.repository},
          {"--versions", "LIST", "Released versions in place of commits, the oldest first", &settings.range.versions}};
}

std::vector<Flag> BisectArguments::end_flags() {
  bisect::RangeSettings& range = settings.range;
  return source_flags() +
         std::vector<Flag>{
             {"--good", "REVISION", "A commit that passes, or a date such as 2026-01-05", &range.good},
             {"--bad", "REVISION", "A commit that fails, or a date (HEAD)", &range.bad},
             {"--submodule", "PATH",
              "Search the commits by which this moves from --good (the parent of --bad) to --bad", &range.submodule},
             {"--path", "PATH", "Suspect the commits that change this file, folder or glob", &range.paths},
             {"--find-fix", "", "The older end fails, and the newer passes", &range.finds_fix}};
}

std::vector<Flag> BisectArguments::build_flags() {
  bisect::BuildSettings& builds = settings.builds;
  return std::vector<Flag>{
             {"--store", "LOCATION",
              "A folder, s3:// or URL with {commit} in it, or {short}, {version} or {run} (default: TheRock's buckets)",
              &builds.store},
             {"--github", "OWNER/NAME", "Whose runs of CI have the builds (default: the clone's remote)",
              &builds.github},
             {"--workflow", "FILE",
              "The runs' workflow (default: TheRock's multi_arch_ci.yml, and any for other repositories)",
              &builds.workflow},
             {"--actions-artifacts", "REGEX", "Take the runs' own artifacts whose names have this in them",
              &builds.actions_artifacts},
             {"--build", "CMD", "Installs a commit that has no build into $ANYCCL_BISECT_PREFIX", &builds.build},
             {"--base", "BUILD", "A full build to lay each commit's over: a location, OWNER/NAME@RUN, or a run's URL",
              &builds.base},
             {"--rebuild", "CMD", "Rebuilds $ANYCCL_BISECT_DOWNSTREAM on top of that", &builds.rebuild},
             {"--amdgpu-families,--amdgpu-family,--amdgpu-targets", "LIST",
              "GPU families or targets (default: the only one there is)", &builds.families},
             {"--component", "NAME", "Fetch only what this needs, such as rocprim", &builds.components},
             {"--include", "REGEX", "Fetch the archives whose names have this in them", &builds.includes},
             {"--exclude", "REGEX", "Not the archives whose names have this in them", &builds.excludes},
             {"--allow-incomplete", "", "Test a build even if it lacks an archive that the ends have",
              &builds.takes_incomplete}} +
         project.flags();
}

std::vector<Flag> BisectArguments::checkout_flags() {
  return {{"--checkout", "", "Test in a checkout of each commit, as git bisect run does; it then needs no builds",
           &settings.builds.tests_in_checkout}};
}

std::vector<Flag> BisectArguments::test_flags() {
  return {{"--timeout", "SECONDS", "End a test that takes longer, and count it as failed", &settings.test.timeout},
          {"--pattern", "REGEX", "A failure counts only if the test's output has this in it", &settings.test.pattern}};
}

std::vector<Flag> BisectArguments::search_flags() {
  return {
      {"--flaky", "", "The test fails only now and then", &settings.test.is_flaky},
      {"--confidence", "P", "Under noise, stop once the answer is this likely (0.95)", &settings.limits.confidence},
      {"--max-runs", "N", "Stop after so many runs of the test (500)", &settings.limits.most_runs},
      {"--descend", "", "Go on into a culprit that is a merge, or the bump of a submodule", &settings.limits.descends},
      {"--session", "DIR", "Keep the journal and the logs here (default: in the cache)", &session.folder},
      {"--fresh", "", "Forget what this search has found and built so far", &session.is_fresh},
      {"-v,--verbose", "", "Show the output of tests and builds", &is_verbose}};
}

std::vector<Flag> BisectArguments::session_flags() {
  return {{"--session", "DIR", "The search's folder (default: that of the last one started here)", &session.folder},
          {"--repo", "DIR", "Take the last search of this clone", &settings.range.repository}};
}

std::vector<Flag> BisectArguments::report_flags() {
  return {{"--json", "", "Print JSON", &json},
          {"--markdown", "FILE", "Write the report for an issue; - prints it", &markdown_file},
          {"--plot", "FILE.svg", "Draw the results; - prints it", &plot_file}};
}

void BisectArguments::check_reports() const {
  if (std::ranges::count(std::array{json, markdown_file == "-", plot_file == "-"}, true) > 1)
    throw UsageError("give only one of --json, --markdown - and --plot -");
  for (const std::string& file : {markdown_file, plot_file}) {
    if (file != "-") base::expect_writable(file);
  }
}

bisect::BisectSettings BisectArguments::checked(const Names& program) const {
  bisect::BisectSettings result = settings;
  auto& [range, builds, test, limits, folder] = result;
  folder = fs::current_path();
  test.command = program;
  for (Names* list : {&range.versions, &builds.families, &builds.components}) *list = items_of(*list);
  builds.platform = platform_named(project.platform);
  builds.family_table = project.families;
  ProjectArguments in_clone = project;
  if (project.topology.empty() && !range.repository.empty() && fs::exists(fs::path(range.repository) / kTopologyFile))
    in_clone.topology = range.repository;
  builds.topology = in_clone.find_topology().value_or("");

  if (range.versions.empty() && !settings.range.versions.empty()) throw UsageError("--versions names no version");
  if (!range.versions.empty() && !(range.repository + range.submodule).empty())
    throw UsageError("--versions goes with neither --repo nor --submodule");
  if (!range.versions.empty() && (!range.paths.empty() || builds.tests_in_checkout))
    throw UsageError("--versions goes with neither --path nor --checkout");
  if (release::has(range.paths, "")) throw UsageError("--path is empty");
  if (!builds.store.empty() && !builds.actions_artifacts.empty())
    throw UsageError("give --store or --actions-artifacts, not both");
  if (!test.metric.empty() && (test.is_flaky || !test.pattern.empty()))
    throw UsageError("--metric goes with neither --flaky nor --pattern");
  if (!(test.timeout >= 0)) throw UsageError("--timeout must be a number of seconds, or 0 for none");
  const bool is_probability = limits.confidence > 0.5 && limits.confidence < 1;
  if (!is_probability) throw UsageError("--confidence must lie between 0.5 and 1");
  if (limits.most_runs < 1) throw UsageError("--max-runs must be at least 1");
  check_reports();
  as_usage([&] {
    const bisect::TestRunner runner(result.test);
    if (!result.builds.store.empty()) bisect::check_store(result.builds.store);
    if (!result.builds.github.empty()) release::store::expect_repository(result.builds.github);
    for (const Names* patterns : {&result.builds.includes, &result.builds.excludes})
      static_cast<void>(std::vector<release::Regex>(patterns->begin(), patterns->end()));
  });
  return result;
}

bisect::BisectSettings BisectArguments::pinned(const Names& program, release::Reporter& reporter) const {
  bisect::BisectSettings result = checked(program);
  const bisect::RangeSettings& range = result.range;
  const bool has_older_end = !range.good.empty() || (range.finds_fix && !range.bad.empty());
  if (!has_older_end && range.versions.empty() && range.submodule.empty())
    throw UsageError("give the range: --good REVISION, --submodule PATH or --versions LIST");
  result.range = bisect::pin_ends(range, reporter);
  return result;
}

std::optional<fs::path> BisectArguments::find_session() const {
  const std::string& clone = settings.range.repository;
  if (!session.folder.empty())
    return bisect::Journal::exists(session.folder) ? std::optional(fs::absolute(session.folder)) : std::nullopt;
  if (!clone.empty()) return bisect::find_session(clone, std::nullopt);
  return bisect::find_session(".", base::environment("ANYCCL_BISECT_SESSION"));
}

}  // namespace anyccl::cli
