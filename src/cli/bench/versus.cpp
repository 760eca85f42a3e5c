#include "cli/bench/versus.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/bench/ratio.hpp"
#include "cli/command.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli::bench {
namespace {

constexpr int kMostRounds = 500;

// Each run is a new job, because where a process's memory and threads happen to lie can matter as much as its code.
Json run_on_library(const std::string& library, std::vector<std::string> command_line) {
  command_line[0] = std::filesystem::read_symlink("/proc/self/exe");
  std::erase(command_line, "--");
  command_line.insert(command_line.end(), {"--library=" + library, "--versus=", "--output_file=", "--json"});
  auto [from_job, to_us] = base::make_pipe();
  const pid_t job = base::spawn({command_line, {}, -1, to_us.get(), -1, {}});
  to_us.reset();
  const std::string output = base::read_all(from_job.get()).value_or("");
  if (const int status = base::wait_for(job); status != 0)
    throw std::runtime_error("the run on " + library + " " + base::describe_end(status));
  // A library may log to standard output, so cut the JSON out of it.
  const size_t start = output.starts_with("{\n") ? 0 : output.find("\n{\n");
  const size_t end = output.rfind("\n}");
  const Json report = start < end ? Json::parse(output.substr(start, end + 2 - start), nullptr, false) : Json();
  if (!report.contains("results") || report["results"].empty())
    throw std::runtime_error("the run on " + library + " measured nothing");
  return report["results"];
}

std::string name_of_row(const Json& row) {
  return fmt::format("{:<14} {:>11} {:>8} {:>4} {:>4} {:<12}", row["collective"].get<std::string>(),
                     row["bytes"].get<size_t>(), row["dtype"].is_string() ? row["dtype"].get<std::string>() : "",
                     row["op"].is_string() ? row["op"].get<std::string>() : "",
                     row["root"].is_number() ? row["root"].dump() : "",
                     row["in_place"] == true ? "in-place" : "out-of-place");
}

class PairedRuns {
 public:
  PairedRuns(const Arguments& given, const std::vector<std::string>& command_line)
      : given_(given), command_line_(command_line) {}

  size_t rounds() const { return rounds_; }

  void run_round() {
    // The order is random, so that neither library gains from a periodic load on the machine.
    const size_t first = base::random_token() & 1;
    for (const size_t side : {first, 1 - first}) {
      const Json results = run_on_library(side == 0 ? given_.library : given_.versus, command_line_);
      if (rows_.empty()) {
        for (const Json& result : results) rows_.push_back({result, {}});
      }
      const auto is_same = [](const Row& row, const Json& result) {
        return name_of_row(row.result) == name_of_row(result);
      };
      if (!std::equal(rows_.begin(), rows_.end(), results.begin(), results.end(), is_same))
        throw std::runtime_error("the two libraries do not offer the same cases; choose some with -d and -o");
      for (size_t i = 0; i < rows_.size(); ++i)
        rows_[i].times.at(side).push_back(std::max(results[i]["time_us"].get<double>(), 1e-3));
    }
    ++rounds_;
  }

  Comparison compare(int looks) const {
    std::vector<std::vector<double>> ratios(rows_.size());
    for (size_t i = 0; i < rows_.size(); ++i) {
      for (size_t round = 0; round < rounds_; ++round)
        ratios[i].push_back(rows_[i].times[0][round] / rows_[i].times[1][round]);
    }
    return compare_ratios(ratios, 1 + given_.max_slowdown / 100, looks);
  }

  Json json(const Comparison& comparison) const {
    const auto members = [](const Ratio& ratio) {
      return Json{{"ratio", ratio.estimate},
                  {"ratio_low", ratio.low},
                  {"ratio_high", ratio.high},
                  {"slower", ratio.is_past_limit}};
    };
    Json report = {{"format_version", 1},
                   {"library", given_.library},
                   {"versus", given_.versus},
                   {"rounds", rounds_},
                   {"max_slowdown", given_.max_slowdown},
                   {"verdict", comparison.verdict == Verdict::slower      ? "slower"
                               : comparison.verdict == Verdict::undecided ? "undecided"
                                                                          : "not-slower"}};
    report.update(members(comparison.overall));
    for (size_t i = 0; i < rows_.size(); ++i) {
      Json result = rows_[i].result;
      const double time = median_of(rows_[i].times[0]);
      for (const char* bandwidth : {"algbw", "busbw"})
        result[bandwidth] = result[bandwidth].get<double>() * result["time_us"].get<double>() / time;
      result.update({{"time_us", time}, {"versus_time_us", median_of(rows_[i].times[1])}});
      result.update(members(comparison.rows[i]));
      report["results"].push_back(result);
    }
    return report;
  }

  void print(const Comparison& comparison) const {
    const auto text_of = [](const Ratio& ratio) {
      return fmt::format("{:6.3f}  {:.3f} to {:.3f}{}", ratio.estimate, ratio.low, ratio.high,
                         ratio.is_past_limit ? "  slower" : "");
    };
    fmt::print("# new: {}\n# old: {}\n# {} runs of each, in turn\n", base::printable(given_.library),
               base::printable(given_.versus), rounds_);
    fmt::print("{:<14} {:>11} {:>8} {:>4} {:>4} {:<12} {:>10} {:>10} new/old  95% interval\n", "#", "bytes", "type",
               "op", "root", "", "new (us)", "old (us)");
    for (size_t i = 0; i < rows_.size(); ++i) {
      fmt::print("{} {:10.2f} {:10.2f}  {}\n", name_of_row(rows_[i].result), median_of(rows_[i].times[0]),
                 median_of(rows_[i].times[1]), text_of(comparison.rows[i]));
    }
    fmt::print("{:<80}  {}\n", "geometric mean", text_of(comparison.overall));
    const char* const verdict = comparison.verdict == Verdict::slower ? "The new library is"
                                : comparison.verdict == Verdict::undecided
                                    ? "The times vary too much to tell whether the new library is"
                                    : "The new library is not";
    fmt::print("{} more than {}% slower.\n", verdict, given_.max_slowdown);
  }

 private:
  struct Row {
    Json result;
    std::array<std::vector<double>, 2> times;  // The times of the new library, and those of the old.
  };

  static double median_of(std::vector<double> times) {
    std::ranges::sort(times);
    return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  }

  const Arguments& given_;
  const std::vector<std::string>& command_line_;
  std::vector<Row> rows_;
  size_t rounds_ = 0;
};

}  // namespace

int compare_libraries(const Arguments& given, const std::vector<std::string>& command_line) {
  if (given.library.empty()) throw UsageError("--versus needs --library, the new one");
  if (!(given.max_slowdown >= 0)) throw UsageError("--max-slowdown is a percentage, from 0");
  if (given.rounds != 0 && (given.rounds < kFewestRounds || given.rounds > kMostRounds))
    throw UsageError(base::concat("--rounds takes ", kFewestRounds, " to ", kMostRounds));
  if (given.cycles == 0 || !given.plot_file.empty()) throw UsageError("--versus goes with neither -N 0 nor --plot");
  const std::vector<size_t> looks =
      given.rounds != 0 ? std::vector{static_cast<size_t>(given.rounds)} : std::vector<size_t>{12, 24, 48};
  PairedRuns runs(given, command_line);
  Comparison comparison{};
  for (const size_t rounds : looks) {
    fmt::print(stderr, "{} each library {} times\n", runs.rounds() == 0 ? "Running" : "In doubt, so running", rounds);
    while (runs.rounds() < rounds) runs.run_round();
    comparison = runs.compare(static_cast<int>(looks.size()));
    if (comparison.verdict != Verdict::undecided) break;
  }
  if (!given.json_file.empty()) base::replace_file(given.json_file, json_text(runs.json(comparison)));
  if (given.json) print_json(runs.json(comparison));
  if (!given.json) runs.print(comparison);
  return comparison.verdict == Verdict::slower ? kFailure : kSuccess;
}

}  // namespace anyccl::cli::bench
