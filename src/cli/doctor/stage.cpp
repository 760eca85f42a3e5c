#include "cli/doctor/stage.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string_view>
#include <system_error>

#include "anyccl/anyccl.hpp"
#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/scope_exit.hpp"
#include "base/stopwatch.hpp"
#include "cli/doctor/task.hpp"
#include "cli/doctor/tester.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr size_t kMostProblems = 20;
constexpr size_t kLinesOfLog = 30;
// Killed processes take some time to give their GPUs back.
constexpr double kSecondsToDie = 12;

// Reads what a stage's processes print.
class Listener {
 public:
  explicit Listener(int pipe) : pipe_(pipe) {}

  // Returns false if the pipe is still open after that time.
  bool listen(double seconds) {
    std::array<char, 65536> block{};
    for (const double until = outcome.seconds + seconds; outcome.seconds < until;) {
      pollfd readable = {pipe_, POLLIN, 0};
      const int ready = poll(&readable, 1, 50);
      outcome.seconds = base::to_seconds(stopwatch_.read());
      if (ready <= 0) continue;
      const ssize_t got = TEMP_FAILURE_RETRY(read(pipe_, block.data(), block.size()));
      if (got <= 0) return true;
      held_.append(block.data(), static_cast<size_t>(got));
      for (size_t end = 0; (end = held_.find('\n')) != std::string::npos; held_.erase(0, end + 1))
        take_line(std::string_view(held_).substr(0, end));
    }
    return false;
  }

  StageOutcome outcome;
  std::string activity = "starting";
  double activity_began = 0;
  int processes_done = 0;

 private:
  void take_line(std::string_view line) {
    const size_t mark = line.find(kRecordMark);
    const Json record =
        mark != std::string_view::npos ? Json::parse(line.substr(mark + kRecordMark.size()), nullptr, false) : Json();
    if (!record.is_object()) {
      // A record that a library's output has cut into might have told of a wrong result.
      if (mark != std::string_view::npos) outcome.problems.emplace_back("other output has garbled a rank's answer");
      if (outcome.log.size() == kLinesOfLog) outcome.log.erase(outcome.log.begin());
      outcome.log.emplace_back(line.substr(0, 500));
      return;
    }
    if (record.contains("doing")) {
      activity = record["doing"];
      activity_began = outcome.seconds;
    }
    if (record.contains("problem") && outcome.problems.size() < kMostProblems) take_problem(record["problem"]);
    if (record.contains("results")) outcome.results.update(record["results"]);
    if (record.contains("done")) ++processes_done;
  }

  // A fault gives all ranks the same message, which is kept once.
  void take_problem(const Json& problem) {
    if (!problem.is_array()) return outcome.problems.push_back(problem);
    const std::string subject = problem.at(0);
    const std::string text = problem.at(2);
    if (reported_.insert(subject + text).second)
      outcome.problems.push_back(fmt::format("{}rank {}: {}", subject, problem.at(1).dump(), text));
  }

  int pipe_;
  std::set<std::string> reported_;
  base::Stopwatch stopwatch_;
  std::string held_;
};

base::Command command_for(const Stage& stage, int processes) {
  Task task = stage.task;
  task.id = unique_id();
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  base::Command command;
  command.arguments = {self, "run", "-n", std::to_string(processes), "--bind", "none", "--tag-output"};
  if (task.name == "killed-rank") command.arguments.emplace_back("--keep-going");
  command.arguments.insert(command.arguments.end(), {"--", self, "doctor", "--full"});
  command.environment.insert(stage.variables.begin(), stage.variables.end());
  command.environment[kTaskVariable] = encode_task(task);
  // Without this, NCCL and RCCL do not say why they fail.
  command.environment["NCCL_DEBUG"] = base::environment("NCCL_DEBUG").value_or("WARN");
  if (!stage.tuning.empty())
    command.environment["ANYCCL_DIRECT_TUNING"] =
        base::environment("ANYCCL_DIRECT_TUNING").value_or("") + "," + stage.tuning;
  command.prepare = [] { prctl(PR_SET_PDEATHSIG, SIGKILL); };
  return command;
}

}  // namespace

StageOutcome run_stage(const Stage& stage, double seconds) {
  const int processes = stage.task.threads ? 1 : stage.task.ranks;
  const bool kills_a_rank = stage.task.name == "killed-rank";
  base::Command command = command_for(stage, processes);
  // Measuring the speed stores a tuning table, which must not change what the user's programs do.
  std::string cache;
  if (stage.task.name == "speed") {
    cache = std::filesystem::temp_directory_path() / "anyccl-doctor-XXXXXX";
    if (mkdtemp(cache.data()) == nullptr) base::throw_errno("cannot create ", cache);
    command.environment["ANYCCL_CACHE_DIR"] = cache;
  }
  const base::ScopeExit remove_cache([&] {
    std::error_code ignored;
    if (!cache.empty()) std::filesystem::remove_all(cache, ignored);
  });

  const base::Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  auto [reading_end, writing_end] = base::make_pipe();
  command.input = nothing.get();
  command.output = command.errors = writing_end.get();
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the exit status would be thrown away.
  const pid_t launcher = base::spawn(command);
  writing_end.reset();

  Listener listener(reading_end.get());
  std::vector<std::string>& problems = listener.outcome.problems;
  if (!listener.listen(seconds)) {
    const std::string late =
        fmt::format("did not finish within {:.3g} s; its last step was: {}", seconds, listener.activity);
    // A step that has not yet lasted as long as a call may is no sign of a hang. The machine stage makes no calls.
    const bool is_only_slow = problems.empty() && stage.task.name != "machine" &&
                              seconds - listener.activity_began < kSecondsForCall * stage.task.deadline_factor;
    if (!is_only_slow) problems.push_back(late);
    // Ranks that die one after another report each other as lost, which says nothing about the machine.
    StageOutcome outcome = listener.outcome;
    kill(launcher, SIGKILL);
    listener.listen(kSecondsToDie);
    base::wait_for(launcher);
    outcome.seconds = listener.outcome.seconds;
    if (is_only_slow)
      outcome.unfinished = "nothing was wrong, but it " + late + "; run it with a larger --deadline-factor";
    return outcome;
  }
  const int status = base::shell_status(base::wait_for(launcher));
  const bool ended_as_planned =
      listener.processes_done == processes - (kills_a_rank ? 1 : 0) && status == (kills_a_rank ? 128 + SIGKILL : 0);
  if (!ended_as_planned && problems.empty())
    problems.push_back(fmt::format("ended early, with status {}; its last step was: {}", status, listener.activity));
  return listener.outcome;
}

}  // namespace anyccl::cli::doctor
