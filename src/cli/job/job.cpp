// A job has two processes above its ranks, so that one is left to end the job if the other is killed. The launcher is
// the one that the user started, and only passes signals on. Its child, the supervisor, does everything else.
#include "cli/job/job.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/job/descendants.hpp"
#include "cli/job/supervisor.hpp"

namespace anyccl::cli {
namespace {

constexpr int kMostRanks = 256;

// A pipe of ours must not get the number of a standard stream that is closed. Reading or writing the stand-in fails,
// and the ranks do not inherit it.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/", O_PATH | O_CLOEXEC);
  }
}

// A shell that runs `helper & exec anyccl run ...` leaves us children that are no part of the job.
std::vector<pid_t> inherited_processes() {
  siginfo_t ignored = {};
  if (waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
  std::vector<pid_t> pids;
  for (const Descendant& process : descendants()) pids.push_back(process.pid);
  return pids;
}

[[noreturn]] void become_supervisor(const Job& job, pid_t launcher) {
  try {
    _exit(supervise(job, launcher));
  } catch (const std::exception& error) {
    kill_descendants();
    std::fprintf(stderr, "anyccl: %s\n", base::printable(error.what()).c_str());
  }
  _exit(kFailure);
}

// Returns the supervisor's wait status.
int pass_signals_on(pid_t supervisor, const sigset_t& signals) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number > 0 && number != SIGCHLD) kill(supervisor, number);
    if (number == SIGTSTP) raise(SIGSTOP);
  }
  return status;
}

}  // namespace

int run_job(const Job& job) {
  if (job.ranks < 1 || job.ranks > kMostRanks) {
    throw UsageError(base::concat("the number of ranks must be 1 to ", kMostRanks, ", not ", job.ranks));
  }
  reserve_standard_streams();
  const sigset_t signals = job_signals();
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, exit statuses would be thrown away.
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const std::vector<pid_t> inherited = inherited_processes();
  adopt_orphans();

  const pid_t launcher = getpid();
  const pid_t supervisor = fork();
  if (supervisor < 0) base::throw_errno("cannot start a process");
  if (supervisor == 0) become_supervisor(job, launcher);
  const int status = pass_signals_on(supervisor, signals);
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  kill_descendants(inherited);
  throw std::runtime_error("the job's supervisor " + base::describe_end(status) + ", so the job was ended");
}

}  // namespace anyccl::cli
