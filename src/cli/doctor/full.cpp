#include "cli/doctor/full.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <exception>
#include <set>

#include "anyccl/anyccl.hpp"
#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/host_facts.hpp"
#include "cli/doctor/plan.hpp"
#include "cli/doctor/report.hpp"
#include "cli/doctor/stage.hpp"
#include "cli/doctor/task.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr int kReportVersion = 1;
constexpr double kSecondsForStage = 90;
// This leaves time to end the last stage within five minutes.
constexpr double kSecondsForAll = 285;
// With less time than this, a healthy stage would fail.
constexpr double kSecondsWorthStarting = 20;

// This is false for NaN.
bool is_factor(double value) { return value > 0 && value <= 1000; }

double read_effort() {
  const double effort = base::parse_number<double>(base::environment("ANYCCL_DOCTOR_EFFORT").value_or("1")).value_or(0);
  if (!is_factor(effort)) throw UsageError("ANYCCL_DOCTOR_EFFORT takes a number above 0 and up to 1000");
  return effort;
}

// Runs stages within the time for all, and keeps their entries for the report.
class Session {
 public:
  explicit Session(const FullRun& given) : given_(given) {}

  void run_all() {
    Task common;
    common.name = "machine";
    common.ranks = 1;
    common.quick = given_.quick;
    common.deadline_factor = given_.deadline_factor;
    common.effort = read_effort();
    run({.task = common});
    Json& found = stages[0]["results"];
    machine = found.value("machine", Json());
    found.clear();
    if (machine.is_null()) return;

    std::set<std::string> with_bad_links;
    for (Stage& stage : plan_stages(machine, common)) {
      const Task& task = stage.task;
      if (!given_.only.empty() && std::ranges::count(given_.only, task.name) == 0) continue;
      if (stage.skipped.empty() && task.backend != "vendor" && with_bad_links.contains(task.device))
        stage.skipped = "it needs peer access, which failed in the links stage";
      run(stage);
      if (task.name == "links" && stages.back()["status"] == "failed") with_bad_links.insert(task.device);
    }
  }

  Json machine;
  Json stages = Json::array();
  double seconds = 0;

 private:
  void run(const Stage& stage) {
    const Task& task = stage.task;
    Json& entry = stages.emplace_back(Json{{"name", task.name},
                                           {"device", task.device.empty() ? Json() : Json(task.device)},
                                           {"backend", task.backend.empty() ? Json() : Json(task.backend)},
                                           {"gpus", task.gpus},
                                           {"ranks", task.ranks},
                                           {"threads", task.threads},
                                           {"status", "skipped"},
                                           {"reason", nullptr}});
    const double factor = given_.deadline_factor;
    const double time_left = kSecondsForAll * factor - seconds;
    StageOutcome outcome;
    if (!stage.not_applicable.empty()) {
      entry.update({{"status", "not-applicable"}, {"reason", stage.not_applicable}});
    } else if (!stage.skipped.empty()) {
      entry["reason"] = stage.skipped;
    } else if (time_left < kSecondsWorthStarting * factor) {
      entry["reason"] = fmt::format("the earlier stages have used up the time; run it with --only {}", task.name);
    } else {
      fmt::print(stderr, "{} ...\n", stage_title(entry));
      try {
        outcome = run_stage(stage, std::min(kSecondsForStage * factor, time_left));
      } catch (const std::exception& error) {
        outcome.problems.emplace_back(error.what());
      }
      if (!outcome.unfinished.empty()) {
        entry["reason"] = outcome.unfinished;
        fmt::print(stderr, "  SKIPPED: {}\n", base::printable(outcome.unfinished));
      } else {
        entry["status"] = outcome.problems.empty() ? "passed" : "failed";
        fmt::print(stderr, "  {}\n",
                   outcome.problems.empty() ? "passed" : "FAILED: " + base::printable(outcome.problems[0]));
      }
    }
    if (outcome.problems.empty()) outcome.log.clear();
    seconds += outcome.seconds;
    entry.update({{"seconds", outcome.seconds},
                  {"problems", outcome.problems},
                  {"results", outcome.results},
                  {"log", outcome.log}});
  }

  const FullRun& given_;
};

struct Conclusion {
  const char* verdict;
  std::string summary;
  ExitCode exit_code;
};

Conclusion conclude(const Json& stages, const FullRun& given) {
  const auto count = [&](const char* status) {
    return std::count_if(stages.begin(), stages.end(), [&](const Json& stage) { return stage["status"] == status; });
  };
  std::string summary = fmt::format("Stages: {} passed, {} failed, {} skipped, {} not applicable.", count("passed"),
                                    count("failed"), count("skipped"), count("not-applicable"));
  if (!given.only.empty()) summary += fmt::format(" Only these were asked for: {}.", base::join(given.only, ", "));
  if (count("failed") != 0) return {"failed", summary, kFailure};
  if (stages.size() == 1) return {"incomplete", "No GPU was found, so nothing was tested.", kUndecided};
  // The first stage only looks at the machine.
  if (count("skipped") != 0 || count("passed") == 1) return {"incomplete", summary, kUndecided};
  return {"passed", summary, kSuccess};
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts = {};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts));
  return text.data();
}

void check_arguments(const FullRun& given) {
  for (const std::string& name : given.only) {
    if (std::ranges::count(kStageNames, name) == 0) {
      throw UsageError(fmt::format("--only is '{}'; expected one of {}", name,
                                   base::join({kStageNames.begin(), kStageNames.end()}, ", ")));
    }
  }
  if (!is_factor(given.deadline_factor)) throw UsageError("--deadline-factor takes a number above 0 and up to 1000");
  int launched = 0;
  anyccl_launcher_place(nullptr, &launched, nullptr, nullptr);
  if (launched > 1) throw UsageError("--full starts its own ranks, so run it once and not under a launcher");
}

}  // namespace

int run_full(const FullRun& given) {
  if (const auto task = base::environment(kTaskVariable)) run_task(decode_task(*task));
  check_arguments(given);
  std::string file = given.report_file;
  if (file.empty()) file = given.json ? "anyccl-doctor.json" : "anyccl-doctor.txt";
  base::expect_writable(file);

  const std::string started = utc_now();
  Session session(given);
  session.run_all();
  const Conclusion conclusion = conclude(session.stages, given);
  const Json report = {
      {"format_version", kReportVersion}, {"version", anyccl_version()}, {"started", started},
      {"seconds", session.seconds},       {"quick", given.quick},        {"verdict", conclusion.verdict},
      {"summary", conclusion.summary},    {"host", host_facts()},        {"settings", relevant_settings()},
      {"machine", session.machine},       {"stages", session.stages}};
  std::string text = given.json ? json_text(report) : report_text(report);
  // The report is meant to be published, and the home folder would name the user.
  if (const std::string home = base::environment("HOME").value_or(""); home.size() > 1 && home[0] == '/')
    text = base::replace_all(text, home.ends_with('/') ? home : home + "/", "~/");
  base::replace_file(file, text);
  fmt::print("{}", text);
  std::fflush(stdout);
  fmt::print(stderr, "Verdict: {}. {} The report is in {}.\n", conclusion.verdict, conclusion.summary,
             base::printable(file));
  return conclusion.exit_code;
}

}  // namespace anyccl::cli::doctor
