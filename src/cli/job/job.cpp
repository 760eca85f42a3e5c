#include "cli/job/job.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "anyccl/anyccl.hpp"
#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/scope_exit.hpp"
#include "cli/command.hpp"
#include "cli/job/cores.hpp"
#include "cli/job/tagged_output.hpp"

namespace anyccl::cli {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr int kMostRanks = 256;
// After a rank fails, the others get time to notice and say so themselves, and then time to handle SIGTERM.
constexpr auto kTimeToNotice = 1s;
constexpr auto kTimeToTerminate = 3s;

// anyccl never uses this port, but programs written for torchrun do.
std::string free_port() {
  const base::Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, length) != 0 || getsockname(probe.get(), generic, &length) != 0) return "29500";
  return std::to_string(ntohs(address.sin_port));
}

base::Command shared_command(const Job& job) {
  // A job started from within a rank must not take that rank's id for its own.
  int outer_size = 0;
  anyccl_launcher_place(nullptr, &outer_size, nullptr, nullptr);
  const std::string id = outer_size == 0 ? base::environment("ANYCCL_JOB_ID").value_or(unique_id()) : unique_id();
  const std::string size = std::to_string(job.ranks);
  base::Command command;
  command.arguments = job.program;
  command.environment = {
      {"ANYCCL_JOB_ID", id},
      {"WORLD_SIZE", size},
      {"LOCAL_WORLD_SIZE", size},
      {"ROLE_WORLD_SIZE", size},
      {"ROLE_NAME", "default"},
      {"GROUP_RANK", "0"},
      {"GROUP_WORLD_SIZE", "1"},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", free_port()},
      {"TORCHELASTIC_RUN_ID", id},
      {"TORCHELASTIC_RESTART_COUNT", "0"},
      {"TORCHELASTIC_MAX_RESTARTS", "0"},
      {"TORCHELASTIC_USE_AGENT_STORE", std::nullopt},
  };
  return command;
}

// Each rank leads a process group, so that its children end with it and a Ctrl-C reaches it only once, through the
// launcher. It gives up the controlling terminal, because reading from that would stop a background group. A new
// session would do both, but the scheduler treats sessions as separate groups, which hurts ranks that share a core.
void become_rank(pid_t launcher, const std::optional<cpu_set_t>& cpus) {
  setpgid(0, 0);
  const base::Descriptor terminal(open("/dev/tty", O_RDONLY | O_CLOEXEC));
  if (terminal) ioctl(terminal.get(), TIOCNOTTY);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(kFailure);
  if (cpus) sched_setaffinity(0, sizeof *cpus, &*cpus);
}

class Supervisor {
 public:
  explicit Supervisor(const Job& job) : job_(job) {
    sigset_t watched;
    sigemptyset(&watched);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGPIPE}) {
      sigaddset(&watched, number);
    }
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, exit statuses would be thrown away.
    sigprocmask(SIG_BLOCK, &watched, nullptr);
    signals_.reset(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals_) base::throw_errno("cannot watch for signals");
  }

  int run() {
    bool succeeded = false;
    const base::ScopeExit clean_up([&] {
      if (!succeeded) signal_all(SIGKILL);
      for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
    });
    start_ranks();
    while (running_ > 0) wait_for_events();
    for (TaggedOutput& output : outputs_) output.finish();
    succeeded = !status_;
    return status_.value_or(kSuccess);
  }

 private:
  void start_ranks() {
    const std::vector<CpuList> cores = job_.bind ? allowed_cores() : std::vector<CpuList>();
    const base::Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
    base::Command command = shared_command(job_);
    for (int rank = 0; rank < job_.ranks; ++rank) {
      for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) command.environment[name] = std::to_string(rank);
      std::optional<cpu_set_t> cpus;
      if (!cores.empty()) cpus.emplace();
      for (const int cpu : share_of(cores, rank, job_.ranks)) CPU_SET(static_cast<size_t>(cpu), &*cpus);
      command.prepare = [launcher = getpid(), cpus] { become_rank(launcher, cpus); };
      const base::Descriptor output = tagged(rank, STDOUT_FILENO);
      const base::Descriptor errors = tagged(rank, STDERR_FILENO);
      command.input = rank == 0 ? -1 : nothing.get();
      command.output = output.get();
      command.errors = errors.get();
      pids_.push_back(base::spawn(command));
      ended_.push_back(false);
      ++running_;
    }
  }

  base::Descriptor tagged(int rank, int destination) {
    if (!job_.tag_output) return {};
    return outputs_.emplace_back(base::concat("[", rank, "] "), destination).take_writing_end();
  }

  void wait_for_events() {
    std::vector<pollfd> watched;
    watched.reserve(outputs_.size() + 1);
    for (const TaggedOutput& output : outputs_) watched.push_back({output.fd(), POLLIN, 0});
    watched.push_back({signals_.get(), POLLIN, 0});
    poll(watched.data(), watched.size(), next_signal_ ? 20 : -1);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (watched[i].revents != 0) outputs_[i].pump();
    }
    for (signalfd_siginfo info = {}; read(signals_.get(), &info, sizeof info) > 0;) handle(info);
    if (next_signal_ && Clock::now() >= *next_signal_) {
      signal_all(std::exchange(terminated_, true) ? SIGKILL : SIGTERM);
      signal_all(SIGCONT);
      next_signal_ = Clock::now() + kTimeToTerminate;
    }
  }

  void handle(const signalfd_siginfo& info) {
    const auto number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) {
      note_end(static_cast<pid_t>(info.ssi_pid));  // If several signals have merged, this rank was the first to end.
      for (const pid_t pid : pids_) note_end(pid);
    } else if (number == SIGTSTP) {
      signal_all(SIGSTOP);
      raise(SIGSTOP);
    } else if (number != SIGPIPE) {
      signal_all(number);
    }
  }

  // A rank that has ended stays a zombie until the job is over, so that its pid cannot be reused for another process
  // group.
  void note_end(pid_t pid) {
    const auto rank = static_cast<size_t>(std::ranges::find(pids_, pid) - pids_.begin());
    siginfo_t end = {};
    if (rank == pids_.size() || ended_[rank]) return;
    if (waitid(P_PID, static_cast<id_t>(pid), &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0) return;
    ended_[rank] = true;
    --running_;
    const int status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : W_EXITCODE(0, end.si_status);
    if (status == 0 || status_) return;
    status_ = base::shell_status(status);
    next_signal_ = Clock::now() + kTimeToNotice;
    for (TaggedOutput& output : outputs_) output.pump();
    if (job_.names_failed_rank || WIFSIGNALED(status)) {
      std::fprintf(stderr, "anyccl: rank %zu (pid %d) %s; ending the job\n", rank, pid,
                   base::describe_end(status).c_str());
    }
  }

  void signal_all(int number) const {
    for (const pid_t pid : pids_) kill(-pid, number);
  }

  const Job& job_;
  base::Descriptor signals_;
  std::vector<pid_t> pids_;
  std::vector<bool> ended_;
  int running_ = 0;
  std::vector<TaggedOutput> outputs_;
  std::optional<int> status_;
  std::optional<Clock::time_point> next_signal_;
  bool terminated_ = false;
};

}  // namespace

int run_job(const Job& job) {
  if (job.ranks < 1 || job.ranks > kMostRanks) {
    throw UsageError(base::concat("the number of ranks must be 1 to ", kMostRanks, ", not ", job.ranks));
  }
  return Supervisor(job).run();
}

}  // namespace anyccl::cli
