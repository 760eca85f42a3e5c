#include "release/bisect/test_runner.hpp"

#include <sys/wait.h>

#include <cmath>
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

Regex metric_pattern(const std::string& metric) {
  const Names keys_of_bench = {"time_us", "algbw", "busbw"};
  Regex pattern = Regex::by_lines(has(keys_of_bench, metric) ? concat('"', metric, R"(":\s*([-+.\deE]+))") : metric);
  if (pattern.groups() == 0) {
    throw_error("--metric needs a group around the number, as in 'took ([0-9.]+)'; for anyccl bench --json, give ",
                base::join(keys_of_bench, ", "));
  }
  return pattern;
}

// Parses a number that may have commas between its thousands and a full stop after it.
std::optional<double> number_in(std::string text) {
  static const Regex grouped(R"(^\s*[-+]?\d{1,3}(?:,\d{3})+(?:\.\d*)?\s*$)");
  if (grouped.is_found_in(text)) std::erase(text, ',');
  if (text.starts_with('+')) text.erase(0, 1);
  if (text.ends_with('.')) text.pop_back();
  const std::optional<double> number = base::parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace

bool TestResult::could_not_start() const {
  return has({base::describe_end(W_EXITCODE(kNotExecutable, 0)), base::describe_end(W_EXITCODE(kNotFound, 0))}, detail);
}

TestRunner::TestRunner(const TestSettings& settings) : settings_(settings) {
  if (!settings.pattern.empty()) sought_ = Regex::by_lines(settings.pattern);
  if (!settings.metric.empty()) metric_ = metric_pattern(settings.metric);
}

// If the metric matches several times, as in the rows of a table, the result is their geometric mean, so that each row
// has the same weight whatever its size. With negative values it is the arithmetic mean.
std::optional<double> TestRunner::measure(std::string_view output) const {
  std::vector<double> values;
  for (const std::string& text : metric_->captures_in(output)) {
    if (const std::optional<double> value = number_in(text)) values.push_back(*value);
  }
  if (values.size() <= 1) return values.empty() ? std::nullopt : std::optional(values[0]);
  const bool is_geometric = std::ranges::min(values) >= 0 && std::ranges::max(values) > 0;
  // Zeros are left out of the geometric mean, so that a row that is always zero does not hide the others. The mean is
  // then scaled by the share of rows that remain, so that a row that falls to zero still shows.
  const auto rows = static_cast<double>(values.size());
  if (is_geometric) std::erase(values, 0.0);
  double mean = 0;
  for (const double value : values)
    mean += (is_geometric ? std::log(value) : value) / static_cast<double>(values.size());
  return is_geometric ? std::exp(mean) * (static_cast<double>(values.size()) / rows) : mean;
}

TestResult TestRunner::judge(const ProcessExit& process_exit, std::string_view output) const {
  const std::string how = process_exit.describe();
  if (!process_exit.timed_out && base::shell_status(process_exit.wait_status) == kCannotBeTested)
    return {Outcome::skipped, 0, how};
  if (metric_) {
    if (!process_exit.is_success()) return {Outcome::spoiled, 0, how};
    const std::optional<double> value = measure(output);
    return value ? TestResult{Outcome::measured, *value}
                 : TestResult{Outcome::spoiled, 0, "printed no number for --metric"};
  }
  if (process_exit.is_success()) return {Outcome::passed};
  if (sought_ && !sought_->is_found_in(output)) return {Outcome::spoiled, 0, how + ", without a match of --pattern"};
  return {Outcome::failed, 0, how};
}

TestResult TestRunner::run(const Environment& environment, const CommandContext& context, const std::string& name,
                           bool is_first) const {
  make_folder(context.logs);
  const std::string log = context.logs / (name + ".log");
  ProcessExit process_exit;
  try {
    process_exit = run_logged(
        {settings_.command, environment.variables(), log, "", settings_.timeout, context.echo, context.lock});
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
    throw_error("--metric '", settings_.metric,
                "' finds no number in the test's output, which ends: ", end_of_log(log));
  result.seconds = process_exit.seconds;
  result.log = log;
  return result;
}

}  // namespace anyccl::release::bisect
