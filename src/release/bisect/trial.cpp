#include "release/bisect/trial.hpp"

#include <sys/wait.h>

#include <cmath>
#include <csignal>

#include "base/files.hpp"
#include "release/files/mapped_file.hpp"
#include "release/files/folders.hpp"

namespace anyccl::release::bisect {
namespace {

using base::concat;
using Outcome = Result::Outcome;

constexpr int kCannotBeTested = 125;
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

// A shell passes on a signal as 128 plus its number. Git stops at all of those, but a crash is a result.
bool asks_to_stop(int wait_status) {
  const int signal = base::shell_status(wait_status) - 128;
  return signal == 0 || signal == SIGHUP || signal == SIGINT || signal == SIGTERM || signal > SIGSYS;
}

Pattern metric_pattern(const std::string& metric) {
  const Names keys_of_bench = {"time_us", "algbw", "busbw"};
  Pattern pattern =
      Pattern::by_lines(has(keys_of_bench, metric) ? concat('"', metric, R"(":\s*([-+.\deE]+))") : metric);
  if (pattern.groups() == 0) {
    refuse("--metric needs a group around the number, as in 'took ([0-9.]+)'; for anyccl bench --json, give ",
           base::join(keys_of_bench, ", "));
  }
  return pattern;
}

// It may have commas between its thousands, and a full stop after it.
std::optional<double> number_in(std::string text) {
  static const Pattern grouped(R"(^\s*[-+]?\d{1,3}(?:,\d{3})+(?:\.\d*)?\s*$)");
  if (grouped.is_found_in(text)) std::erase(text, ',');
  if (text.starts_with('+')) text.erase(0, 1);
  if (text.ends_with('.')) text.pop_back();
  const std::optional<double> number = base::parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace

bool Result::could_not_start() const {
  return has({base::describe_end(W_EXITCODE(kNotExecutable, 0)), base::describe_end(W_EXITCODE(kNotFound, 0))}, detail);
}

Trial::Trial(const TestSettings& settings) : settings_(settings) {
  if (!settings.pattern.empty()) sought_ = Pattern::by_lines(settings.pattern);
  if (!settings.metric.empty()) metric_ = metric_pattern(settings.metric);
}

// Of several rows, such as a table's, each has the same weight whatever its size.
std::optional<double> Trial::measure(std::string_view output) const {
  std::vector<double> values;
  for (const std::string& text : metric_->captures_in(output)) {
    if (const std::optional<double> value = number_in(text)) values.push_back(*value);
  }
  if (values.size() <= 1) return values.empty() ? std::nullopt : std::optional(values[0]);
  const bool is_geometric = std::ranges::min(values) >= 0 && std::ranges::max(values) > 0;
  // A row that is always zero must not hide the others, and one that falls to zero must show.
  const auto rows = static_cast<double>(values.size());
  if (is_geometric) std::erase(values, 0.0);
  double mean = 0;
  for (const double value : values)
    mean += (is_geometric ? std::log(value) : value) / static_cast<double>(values.size());
  return is_geometric ? std::exp(mean) * (static_cast<double>(values.size()) / rows) : mean;
}

Result Trial::judge(const Ending& ending, std::string_view output) const {
  const std::string how = ending.describe();
  if (!ending.timed_out && base::shell_status(ending.wait_status) == kCannotBeTested) return {Outcome::skipped, 0, how};
  if (metric_) {
    if (!ending.is_success()) return {Outcome::spoiled, 0, how};
    const std::optional<double> value = measure(output);
    return value ? Result{Outcome::measured, *value} : Result{Outcome::spoiled, 0, "printed no number for --metric"};
  }
  if (ending.is_success()) return {Outcome::passed};
  if (sought_ && !sought_->is_found_in(output)) return {Outcome::spoiled, 0, how + ", without a match of --pattern"};
  return {Outcome::failed, 0, how};
}

Result Trial::run(const Environment& environment, const Workshop& workshop, const std::string& name,
                  bool is_first) const {
  make_folder(workshop.logs);
  const std::string log = workshop.logs / (name + ".log");
  Ending ending;
  try {
    ending = run_logged(
        {settings_.command, environment.variables(), log, "", settings_.timeout, workshop.echo, workshop.lock});
  } catch (const std::system_error& error) {
    // The commit may be the one that lost the program.
    if (is_first || error.code() != std::errc::no_such_file_or_directory) throw;
    base::replace_file(log, concat("anyccl: ", error.what(), "\n"));
    ending.wait_status = W_EXITCODE(kNotFound, 0);
  }
  if (!ending.timed_out && asks_to_stop(ending.wait_status))
    refuse("the test ", ending.describe(), ", which stops the search; its log is ", log);
  const MappedFile file(log);
  const std::string_view output = file.bytes();
  // So that $ finds the end of a line.
  const bool has_returns = (metric_ || sought_) && output.find("\r\n") != std::string_view::npos;
  Result result =
      has_returns ? judge(ending, base::replace_all(std::string(output), "\r\n", "\n")) : judge(ending, output);
  if (is_first && ending.is_success() && result.outcome == Outcome::spoiled)
    refuse("--metric '", settings_.metric, "' finds no number in the test's output, which ends: ", end_of_log(log));
  result.seconds = ending.seconds;
  result.log = log;
  return result;
}

}  // namespace anyccl::release::bisect
