#include "cli/job/supervisor.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/job/descendants.hpp"
#include "cli/job/job_output.hpp"
#include "cli/job/start_ranks.hpp"

namespace anyccl::cli {
namespace {

using base::Clock;
using namespace std::chrono_literals;

// After a rank fails, the others get time to notice and say so themselves. After the last rank ends, its children get
// the same time to finish.
constexpr auto kTimeToNotice = 1s;
// A process that is stuck in a driver, or that belongs to another user, survives SIGKILL.
constexpr auto kTimeToDie = 10s;
// The launcher of a job that has failed waits this long for a reader that takes nothing.
constexpr auto kTimeToRead = 2s;
constexpr int kTickMilliseconds = 50;

class Supervisor {
 public:
  Supervisor(const Job& job, pid_t launcher) : job_(job), launcher_(launcher) {
    const sigset_t watched = job_signals();
    signals_.reset(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals_) base::throw_errno("cannot watch for signals");
  }

  int run() {
    try {
      pids_ = start_ranks(job_, output_);
      running_ = pids_;
    } catch (const std::exception& error) {
      output_.say(error.what());
      status_ = kFailure;
      enter(Phase::killing);
    }
    while (reap() && escalate()) wait_for_events(phase_ == Phase::running ? -1 : kTickMilliseconds);
    flush_output();
    return status_.value_or(output_.has_lost_output() ? kFailure : kSuccess);
  }

 private:
  enum class Phase : uint8_t { running, noticing, terminating, killing };
  enum class Session : uint8_t { ours, other };

  void enter(Phase phase) {
    phase_ = phase;
    time_in_phase_ = {};
    stopwatch_ = base::Stopwatch();
  }

  // Takes the next step towards the end of the job, if it is due. Returns false if there is none left.
  bool escalate() {
    if (phase_ != Phase::killing && getppid() != launcher_) enter(Phase::killing);
    if (phase_ == Phase::running && running_.empty()) enter(Phase::noticing);
    if (phase_ == Phase::noticing && time_in_phase_ >= kTimeToNotice) {
      if (!status_)
        output_.say("the ranks have exited, but processes that they started are still running; ending those");
      // A second SIGTERM could kill a program that is still handling the first.
      if (!is_handling_sigterm_) signal_session(SIGTERM);
      signal_other_groups(SIGTERM, Session::other);
      signal_everyone(SIGCONT);
      enter(Phase::terminating);
    }
    if (phase_ == Phase::terminating && time_in_phase_ >= base::from_seconds(job_.grace)) enter(Phase::killing);
    if (phase_ != Phase::killing) return true;
    signal_everyone(SIGKILL);
    if (time_in_phase_ < kTimeToDie) return true;
    for (const Descendant& process : descendants()) output_.say(base::concat("cannot kill pid ", process.pid));
    status_ = status_.value_or(kFailure);
    return false;
  }

  void wait_for_events(int milliseconds) {
    std::vector<pollfd> watched = output_.watched();
    watched.push_back({signals_.get(), POLLIN, 0});
    poll(watched.data(), watched.size(), milliseconds);
    // This process goes on running after a Ctrl-Z, so the stopwatch alone would count that time.
    const Clock::duration passed = std::exchange(stopwatch_, base::Stopwatch()).read();
    if (!is_suspended_ || phase_ == Phase::killing) time_in_phase_ += passed;
    output_.serve(watched);
    for (signalfd_siginfo info = {}; read(signals_.get(), &info, sizeof info) > 0;) handle(info);
  }

  void handle(const signalfd_siginfo& info) {
    const auto number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) {
      reap_one(static_cast<pid_t>(info.ssi_pid));  // If several signals have merged, this child was the first to end.
    } else if (number == SIGTSTP || number == SIGCONT) {
      is_suspended_ = number == SIGTSTP;
      if (getppid() == launcher_) signal_everyone(is_suspended_ ? SIGSTOP : SIGCONT);
    } else if (number == SIGUSR1 || number == SIGUSR2 || is_ignored(number)) {
      signal_rank_groups(number);
    } else {
      if (number == SIGTERM) sigterm_passed_on_ = Clock::now();
      is_handling_sigterm_ |= number == SIGTERM && phase_ != Phase::running;
      // A process with a session of its own usually gets the signal from its parent, and should not get it twice.
      const bool is_repeated = std::exchange(was_asked_to_end_, true);
      is_repeated&& phase_ == Phase::running ? signal_everyone(number) : signal_session(number);
    }
  }

  // Whoever has started us with a signal ignored, as nohup does, does not mean it to end the job.
  static bool is_ignored(int number) {
    struct sigaction action = {};
    return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
  }

  // Returns whether any process of the job is left.
  bool reap() {
    pid_t pid = 0;
    while ((pid = reap_one(-1)) > 0) continue;
    return pid == 0;
  }

  pid_t reap_one(pid_t which) {
    int status = 0;
    const pid_t pid = waitpid(which, &status, WNOHANG);
    if (pid > 0 && std::erase(running_, pid) != 0) note_end(pid, status);
    return pid;
  }

  void note_end(pid_t pid, int status) {
    if (status != 0) status_ = status_.value_or(base::shell_status(status));
    if (phase_ != Phase::running) return;
    is_handling_sigterm_ = sigterm_passed_on_ && Clock::now() - *sigterm_passed_on_ < base::from_seconds(job_.grace);
    if (status == 0) return;
    const bool ends_job = !job_.keep_going || was_asked_to_end_ || running_.empty();
    if (ends_job) enter(Phase::noticing);
    output_.catch_up();
    if (job_.names_failed_rank || WIFSIGNALED(status)) {
      output_.say(base::concat("rank ", std::ranges::find(pids_, pid) - pids_.begin(), " (pid ", pid, ") ",
                               base::describe_end(status), ends_job ? "; ending the job" : "; the others go on"));
    }
  }

  // The reader of a job that has succeeded may take as long as it likes, as a pager does.
  void flush_output() {
    output_.finish();
    if (!wait_for_reader(kTimeToRead)) {
      output_.abandon();
      wait_for_reader(200ms);
    }
  }

  bool wait_for_reader(Clock::duration patience) {
    enter(Phase::terminating);
    for (size_t backlog = output_.backlog(); backlog != 0;) {
      const bool is_in_a_hurry = status_ || was_asked_to_end_ || getppid() != launcher_;
      if (is_in_a_hurry && time_in_phase_ >= patience) return false;
      wait_for_events(kTickMilliseconds);
      if (const size_t now = output_.backlog(); std::exchange(backlog, now) != now) time_in_phase_ = {};
    }
    return true;
  }

  // Once a rank has been reaped, its number may be reused for a stranger's group. So what is left of such a group is
  // found through the tree of processes.
  void signal_rank_groups(int number) const {
    for (const pid_t pid : running_) kill(-pid, number);
    if (running_.size() == pids_.size()) return;
    for (const Descendant& process : descendants()) {
      if (has(pids_, process.group) && !has(running_, process.group)) kill(process.pid, number);
    }
  }

  // Wrappers move their programs to groups of their own: timeout within our session, and setsid to another.
  void signal_other_groups(int number, Session session) const {
    for (const Descendant& process : descendants()) {
      const Session theirs = getsid(process.pid) == getsid(0) ? Session::ours : Session::other;
      if (!has(pids_, process.group) && theirs == session) kill(process.pid, number);
    }
  }

  void signal_session(int number) const {
    // The ranks come last, so that what their handlers start is not hit as well.
    signal_other_groups(number, Session::ours);
    signal_rank_groups(number);
  }

  void signal_everyone(int number) const {
    signal_session(number);
    signal_other_groups(number, Session::other);
  }

  static bool has(const std::vector<pid_t>& pids, pid_t pid) { return std::ranges::count(pids, pid) != 0; }

  const Job& job_;
  pid_t launcher_;
  base::Descriptor signals_;
  JobOutput output_;
  std::vector<pid_t> pids_;
  std::vector<pid_t> running_;
  std::optional<int> status_;

  Phase phase_ = Phase::running;
  base::Stopwatch stopwatch_;
  Clock::duration time_in_phase_{};
  bool is_suspended_ = false;
  bool was_asked_to_end_ = false;
  std::optional<Clock::time_point> sigterm_passed_on_;
  bool is_handling_sigterm_ = false;  // Our session got SIGTERM shortly before the job began to end, or since.
};

}  // namespace

sigset_t job_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT})
    sigaddset(&signals, number);
  return signals;
}

int supervise(const Job& job, pid_t launcher) {
  // With a group and a name of its own, it survives a SIGKILL for the launcher's group or name.
  setpgid(0, 0);
  prctl(PR_SET_NAME, "job-supervisor");
  // This signal wakes the supervisor even if it has been stopped. It then sees that it has another parent.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  adopt_orphans();
  return Supervisor(job, launcher).run();
}

}  // namespace anyccl::cli
