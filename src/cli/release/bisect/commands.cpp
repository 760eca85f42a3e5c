#include <csignal>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/scope_exit.hpp"
#include "cli/release/bisect/arguments.hpp"
#include "cli/release/bisect/plan.hpp"
#include "cli/release/bisect/report.hpp"
#include "cli/release/json_report.hpp"
#include "cli/release/progress.hpp"
#include "release/bisect/bisection.hpp"
#include "release/bisect/outcome_names.hpp"
#include "release/files/folders.hpp"
#include "release/process/shell.hpp"
#include "release/support/secrets.hpp"

namespace anyccl::cli {
namespace {

namespace fs = std::filesystem;
namespace bisect = release::bisect;
using base::concat;
using release::git::short_id;
using Outcome = bisect::TestResult::Outcome;

// The exit codes that make `git bisect run` skip a commit, and stop.
constexpr int kGitSkips = 125;
constexpr int kGitStops = 255;

void show_output(std::string_view text) { base::write_all(STDERR_FILENO, text); }

// There is nothing to clean up on an interrupt. The journal is always complete, and the test's processes end with this
// one.
void say_how_to_resume(int signal) {
  constexpr std::string_view kWords = "\nanyccl: interrupted; the same command resumes the search\n";
  base::write_all(STDERR_FILENO, kWords);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int report(const BisectArguments& given, const bisect::SearchRecord& record, const fs::path& session) {
  const BisectReport report(record);
  if (given.json) {
    print_json_report(json_of(report, session));
  } else if (given.markdown_file == "-") {
    print_verbatim(markdown_of(report));
  } else if (given.plot_file == "-") {
    print_verbatim(svg_of(report));
  } else {
    print_text(report);
  }
  if (!release::has({"", "-"}, given.markdown_file)) base::replace_file(given.markdown_file, markdown_of(report));
  if (!release::has({"", "-"}, given.plot_file)) base::replace_file(given.plot_file, svg_of(report));
  return report.deciding().answer.verdict == bisect::Answer::Verdict::culprit ? kSuccess : kUndecided;
}

const Names& test_in(const Invocation& invocation) {
  if (invocation.program.empty()) throw UsageError("name the test after --, as in: -- ./test.sh");
  return invocation.program;
}

fs::path session_of(const BisectArguments& given) {
  given.check_reports();
  const std::optional<fs::path> folder = given.find_session();
  if (!folder)
    release::throw_error("there is no search here; begin one with anyccl bisect start, or give --session DIR");
  return *folder;
}

int run_search(const BisectArguments& given, const Invocation& invocation) {
  ProgressDisplay progress;
  const bisect::BisectSettings settings = given.pinned(test_in(invocation), progress);
  const std::unique_ptr<bisect::Journal> journal = bisect::open_session(settings, given.session, progress);
  if (std::signal(SIGINT, say_how_to_resume) == SIG_IGN) std::signal(SIGINT, SIG_IGN);
  bisect::Bisection(settings, *journal, given.is_verbose ? show_output : nullptr, progress).run(!given.skips_prefetch);
  return report(given, journal->record(), journal->folder());
}

// Installs the next commit for the user to test, or prints the report if the search is over.
int offer_next(const BisectArguments& given, bisect::Journal& journal, ProgressDisplay& progress) {
  const bisect::SearchRecord& record = journal.record();
  std::optional<bisect::Candidate> candidate;
  {
    const base::ScopeExit come_back([here = fs::current_path()] { fs::current_path(here); });
    fs::current_path(record.settings.folder);
    candidate = bisect::Bisection(record.settings, journal, given.is_verbose ? show_output : nullptr, progress).next();
  }
  if (!candidate) return report(given, record, journal.folder());
  base::replace_file(journal.script(),
                     concat(candidate->installation.environment.script(),
                            "export ANYCCL_BISECT_SESSION=", release::shell_word(journal.folder()), "\n"));
  journal.offer(candidate->position);
  if (const std::string words = bisect::Evidence(record.settings, record.levels.back()).contradiction(); !words.empty())
    progress.note(words);
  const bisect::Commit& commit = record.levels.back().range.commits[candidate->position];
  if (given.json) {
    print_json_report(Json::object({{"commit", commit.id},
                                    {"subject", commit.subject},
                                    {"prefix", candidate->installation.tree.root.string()},
                                    {"environment", journal.script().string()},
                                    {"session", journal.folder().string()}}));
    return kSuccess;
  }
  print_line(concat("Test ", commit.id, " ", commit.subject));
  print_line("  . " + release::shell_line({journal.script()}));
  print_line("Then say anyccl bisect good, bad or skip.");
  return kSuccess;
}

int start(const BisectArguments& given) {
  ProgressDisplay progress;
  const bisect::BisectSettings settings = given.pinned({}, progress);
  for (const std::string& flag : flags_of(settings.builds)) {
    if (release::without_secrets(flag) != flag)
      throw UsageError(flag.substr(0, flag.find('=')) +
                       " has a secret in it, which a search by hand would have to store");
  }
  return offer_next(given, *bisect::open_session(settings, given.session, progress), progress);
}

size_t position_meant(const BisectArguments& given, const bisect::Journal& journal) {
  const bisect::Level& level = journal.record().levels.back();
  const std::vector<bisect::Commit>& commits = level.range.commits;
  if (given.revision.empty()) {
    if (!level.offered) release::throw_error("no commit is waiting for its result; name one, or see anyccl bisect log");
    const std::string& offered = commits[*level.offered].id;
    const std::string sourced = base::environment("ANYCCL_BISECT_COMMIT").value_or(offered);
    if (sourced != offered && base::environment("ANYCCL_BISECT_SESSION") == journal.folder()) {
      release::throw_error("this shell is still set up for ", short_id(sourced), ", but the commit to test is ",
                           short_id(offered), "; source ", journal.script().string(), " again, or name the commit");
    }
    return *level.offered;
  }
  std::vector<size_t> matches;
  for (size_t position = 0; position < commits.size(); ++position) {
    const std::string& id = commits[position].id;
    if (id == given.revision) return position;
    if (release::git::is_hash(id) && given.revision.size() >= 4 && id.starts_with(given.revision))
      matches.push_back(position);
  }
  if (matches.size() != 1) release::throw_error("'", given.revision, "' is not the hash of one commit in the range");
  return matches[0];
}

// Throws if the shell is set up for another search, because it is then unclear which build the user has tested.
void expect_no_other_search(const BisectArguments& given, const bisect::Journal& journal) {
  const std::optional<std::string> sourced = base::environment("ANYCCL_BISECT_SESSION");
  const bool is_named = !given.session.folder.empty() || !given.settings.range.repository.empty();
  if (is_named || !sourced || !bisect::Journal::exists(*sourced) || fs::equivalent(*sourced, journal.folder())) return;
  release::throw_error("this shell is still set up for an older search; source ", journal.script().string(),
                       ", or go on with the older by --session ", *sourced);
}

template <Outcome kOutcome>
int mark(const BisectArguments& given) {
  ProgressDisplay progress;
  bisect::Journal journal(session_of(given));
  const bisect::SearchRecord& record = journal.record();
  if (record.levels.empty() || !record.settings.test.is_by_hand())
    release::throw_error("this is no search by hand; begin one with anyccl bisect start");
  expect_no_other_search(given, journal);
  const size_t position = position_meant(given, journal);
  if (record.levels.back().answer) journal.resume(record.settings.limits);
  journal.add_run({position, {kOutcome}});
  return offer_next(given, journal, progress);
}

int step(const BisectArguments& given, const Invocation& invocation) {
  ProgressDisplay progress;
  const bisect::BisectSettings settings = given.checked(test_in(invocation));
  if (!settings.range.versions.empty() && !release::has(settings.range.versions, given.revision))
    throw UsageError("--commit must name one of the --versions");
  if (settings.range.good.empty() != settings.range.bad.empty() ||
      (!settings.range.good.empty() && !settings.range.versions.empty()))
    throw UsageError("--good and --bad go together, and not with --versions");
  const auto [range, position] = bisect::range_around(given.revision, settings, progress);
  const bisect::Commit& commit = range.commits[position];
  const release::ScratchFolder logs;
  const bisect::CommandContext context{logs.path(), show_output};
  const auto tell = [&](const std::string& outcome, const std::string& detail, const std::string& words) {
    if (given.json) print_json_report(Json::object({{"commit", commit.id}, {"outcome", outcome}, {"detail", detail}}));
    if (!given.json) print_line(concat(commit.id, ": ", words));
  };
  try {
    bisect::Catalog catalog(settings.builds, range, progress);
    for (const std::string& problem : catalog.missing_components()) release::throw_error(problem);
    bisect::Installer installer(settings.builds, range, catalog.scope(), context, progress);
    const bisect::Installation installation =
        installer.install(commit, catalog.install_plan(position), bisect::test_needs_source(settings));
    const bisect::TestResult result = bisect::TestRunner(settings.test).run(installation, context, "test", true);
    tell(bisect::key_of(result.outcome), result.detail, describe(result));
    if (result.outcome != Outcome::passed && result.outcome != Outcome::failed) return kGitSkips;
    return (result.outcome == Outcome::passed) != settings.range.finds_fix ? kSuccess : kFailure;
  } catch (const bisect::BuildUnavailable& unavailable) {
    if (unavailable.gap().kind == bisect::Gap::Kind::not_fetched)
      release::throw_error(commit.id, ": ", describe(unavailable.gap()));
    tell(bisect::key_of(unavailable.gap().kind), unavailable.gap().reason, describe(unavailable.gap()));
    return kGitSkips;
  }
}

int plan(const BisectArguments& given) {
  ProgressDisplay progress;
  if (given.session.is_fresh) bisect::forget_runs();
  return print_plan(given.pinned({}, progress), given.json, progress);
}

int show_log(const BisectArguments& given) {
  const fs::path session = session_of(given);
  report(given, bisect::Journal::read(session), session);
  return kSuccess;
}

int reset(const BisectArguments& given) {
  const std::optional<fs::path> session = given.find_session();
  if (session) bisect::Journal(*session, true).erase();
  if (given.json) {
    print_json_report(Json::object({{"session", session ? Json(Json(session->string())) : Json()}}));
  } else {
    print_line(session ? "Forgot the search in " + session->string() + "; its builds stay in the cache."
                       : "There is no search here.");
  }
  return kSuccess;
}

}  // namespace

Commands bisect_commands() {
  const auto given = std::make_shared<BisectArguments>();
  const std::vector<Flag> search = given->end_flags() + given->build_flags() + given->checkout_flags() +
                                   given->search_flags() + given->report_flags();
  const std::vector<Flag> marking =
      std::vector<Flag>{{"commit", "HASH", "Another commit than the one to test", &given->revision}} +
      given->session_flags() + given->report_flags();
  const Flag json{"--json", "", "Print JSON", &given->json};
  constexpr const char* kExample =
      "anyccl bisect run --good v2.27 --bad main --store 'https://builds.example/{commit}' -- ./test.sh";
  return {
      {.name = "bisect",
       .summary = "Find the commit that broke a test or slowed it down, from CI's builds",
       .example = kExample,
       .flags = {},
       .run = nullptr},
      {.name = "bisect run",
       .summary = "Search with a test command; the same command resumes",
       .example = kExample,
       .flags =
           search + given->test_flags() +
           std::vector<Flag>{
               {"--metric", "REGEX",
                "Find where the number in its first group changes; or time_us, algbw or busbw, of anyccl bench --json",
                &given->settings.test.metric},
               {"--no-prefetch", "", "Fetch nothing while a test runs", &given->skips_prefetch}},
       .run = [given](const Invocation& invocation) { return run_search(*given, invocation); },
       .takes_program = true},
      {.name = "bisect plan",
       .summary = "Show which commits have builds, and what a search would fetch",
       .example =
           "anyccl bisect plan --repo ROCm/rocm-systems --good 2789ea4 --bad 050e88e --amdgpu-family gfx94X-dcgpu",
       .flags = given->end_flags() + given->build_flags() +
                std::vector<Flag>{{"--fresh", "", "Ask GitHub anew", &given->session.is_fresh}, json},
       .run = with_arguments(given, plan)},
      {.name = "bisect start",
       .summary = "Begin a search by hand, and install the first commit to test",
       .example = "anyccl bisect start --good v2.27 --store 's3://builds/{commit}'",
       .flags = search,
       .run = with_arguments(given, start)},
      {.name = "bisect good",
       .summary = "The test passed; install the next commit",
       .example = "anyccl bisect good",
       .flags = marking,
       .run = with_arguments(given, mark<Outcome::passed>)},
      {.name = "bisect bad",
       .summary = "The test failed; install the next commit",
       .example = "anyccl bisect bad",
       .flags = marking,
       .run = with_arguments(given, mark<Outcome::failed>)},
      {.name = "bisect skip",
       .summary = "The commit cannot be tested; install another",
       .example = "anyccl bisect skip",
       .flags = marking,
       .run = with_arguments(given, mark<Outcome::skipped>)},
      {.name = "bisect step",
       .summary = "Test one commit's build, with the exit codes of git bisect run",
       .example = "git bisect run anyccl bisect step --store 's3://builds/{commit}' -- ./test.sh",
       .flags =
           std::vector<Flag>{
               {"--commit", "REVISION", "The commit (default: the one that git bisect is at)", &given->revision},
               {"--good", "REVISION", "An end of the search, which tells what a build should hold (default: git's)",
                &given->settings.range.good},
               {"--bad", "REVISION", "The other end", &given->settings.range.bad},
               {"--find-fix", "", "Exit with 1 if the test passes, and with 0 if it fails",
                &given->settings.range.finds_fix},
               json} +
           given->source_flags() + given->build_flags() + given->checkout_flags() + given->test_flags(),
       .run = [given](const Invocation& invocation) { return step(*given, invocation); },
       .takes_program = true,
       .code_of_errors = kGitStops},
      {.name = "bisect log",
       .summary = "Report on the last search, finished or not",
       .example = "anyccl bisect log --markdown issue.md --plot results.svg",
       .flags = given->session_flags() + given->report_flags(),
       .run = with_arguments(given, show_log)},
      {.name = "bisect reset",
       .summary = "Forget the last search",
       .example = "anyccl bisect reset",
       .flags = given->session_flags() + std::vector<Flag>{json},
       .run = with_arguments(given, reset)}};
}

}  // namespace anyccl::cli
