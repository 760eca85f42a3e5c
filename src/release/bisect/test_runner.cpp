#include "release/bisect/test_runner.hpp"

#include <sys/wait.h>

#include <csignal>

#include "base/files.hpp"
#include "release/files/folders.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;
using Outcome = TestResult::Outcome;

constexpr int kCannotBeTested = 125;
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

// A shell reports a signal as 128 plus its number. `git bisect run` stops for all such statuses, but here a crash is a
// result, so only requests to end and statuses that are no signal stop the search.
bool asks_to_stop(int wait_status) {
  const int signal = base::shell_status(wait_status) - 128;
  return signal == 0 || signal == SIGHUP || signal == SIGINT || signal == SIGTERM || signal > SIGSYS;
}

// The very last line is often a summary that all failures share, so several are kept.
std::string last_lines_of(std::string_view output) {
  constexpr size_t kMostLines = 5;
  constexpr size_t kMostBytes = 200;
  Names lines;
  std::string_view text = base::trim(output);
  while (!text.empty() && lines.size() < kMostLines) {
    const size_t start = text.find_last_of("\r\n") + 1;
    lines.emplace(lines.begin(), base::trim(text.substr(start)).substr(0, kMostBytes));
    text = base::trim(text.substr(0, start));
  }
  return base::join(lines, "\n");
}

}  // namespace

bool TestResult::could_not_start() const {
  return has({base::describe_end(W_EXITCODE(kNotExecutable, 0)), base::describe_end(W_EXITCODE(kNotFound, 0))}, detail);
}

TestRunner::TestRunner(const TestSettings& settings) : settings_(settings) {
  if (!settings.pattern.empty()) sought_ = Regex::by_lines(settings.pattern);
  if (!settings.metric.empty()) metric_.emplace(settings.metric);
}

TestResult TestRunner::judge(const ProcessExit& process_exit, std::string_view output) const {
  const std::string how = process_exit.describe();
  if (!process_exit.timed_out && base::shell_status(process_exit.wait_status) == kCannotBeTested)
    return {Outcome::skipped, 0, how};
  if (metric_) {
    if (!process_exit.is_success()) return {Outcome::spoiled, 0, how};
    const auto [value, warning] = metric_->read(output);
    if (!value) return {.outcome = Outcome::spoiled, .detail = "printed no number for --metric", .warning = warning};
    return {.outcome = Outcome::measured, .value = *value, .warning = warning};
  }
  if (process_exit.is_success()) return {Outcome::passed};
  if (sought_ && !sought_->is_found_in(output)) return {Outcome::spoiled, 0, how + ", without a match of --pattern"};
  return {.outcome = Outcome::failed, .detail = how, .last_lines = last_lines_of(output)};
}

TestResult TestRunner::run(const Installation& installation, const CommandContext& context, const std::string& name,
                           bool is_first) const {
  make_folder(context.logs);
  const std::string log = context.logs / (name + ".log");
  const std::string& folder = installation.test_folder;
  Variables variables = installation.environment.variables();
  if (!folder.empty()) variables["PWD"] = folder;
  const Names command =
      installation.source && !folder.empty() ? installation.source->adopt(settings_.command) : settings_.command;
  ProcessExit process_exit;
  try {
    process_exit = run_logged({command, variables, log, folder, settings_.timeout, context.echo, context.lock});
  } catch (const std::system_error& error) {
    // After the first result, a missing program counts as a failure, because this commit may be the one that lost it.
    if (is_first || error.code() != std::errc::no_such_file_or_directory) throw;
    base::replace_file(log, concat("anyccl: ", error.what(), "\n"));
    process_exit.wait_status = W_EXITCODE(kNotFound, 0);
  }
  if (!process_exit.timed_out && asks_to_stop(process_exit.wait_status))
    throw_error("the test ", process_exit.describe(), ", which stops the search; its log is ", log);
  const MappedFile file(log);
  const std::string_view output = file.bytes();
  // Remove carriage returns, so that $ matches at the end of a line.
  const bool has_returns = (metric_ || sought_) && output.find("\r\n") != std::string_view::npos;
  TestResult result = has_returns ? judge(process_exit, base::replace_all(std::string(output), "\r\n", "\n"))
                                  : judge(process_exit, output);
  if (is_first && process_exit.is_success() && result.outcome == Outcome::spoiled)
    throw_error("--metric '", settings_.metric, "' finds no number in the test's output, which ends: ", end_of_log(log),
                result.warning.empty() ? "" : "; ", result.warning);
  result.seconds = process_exit.seconds;
  result.log = log;
  return result;
}

}  // namespace anyccl::release::bisect
