#include "cli/job/start_ranks.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <string>

#include "anyccl/anyccl.hpp"
#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/job/cores.hpp"

namespace anyccl::cli {
namespace {

// anyccl never uses this port, but programs written for torchrun do. They bind it only seconds later, and by then the
// kernel could have given one of its ephemeral ports to another socket. So the port comes from below their usual range.
std::string free_port() {
  for (int attempt = 0; attempt < 100; ++attempt) {
    const auto port = static_cast<uint16_t>(20000 + base::random_token() % 9000);
    const base::Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // PyTorch listens on every address, so the port must be free on all of them.
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    if (bind(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return std::to_string(port);
  }
  return "29500";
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
void become_rank(pid_t supervisor, const std::optional<cpu_set_t>& cpus) {
  setpgid(0, 0);
  const base::Descriptor terminal(open("/dev/tty", O_RDONLY | O_CLOEXEC));
  if (terminal) ioctl(terminal.get(), TIOCNOTTY);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(kFailure);
  if (cpus) sched_setaffinity(0, sizeof *cpus, &*cpus);
}

}  // namespace

std::vector<pid_t> start_ranks(const Job& job, JobOutput& output) {
  const std::vector<CpuList> cores = job.bind ? allowed_cores() : std::vector<CpuList>();
  const base::Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  base::Command command = shared_command(job);
  std::vector<pid_t> pids;
  for (int rank = 0; rank < job.ranks; ++rank) {
    for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) command.environment[name] = std::to_string(rank);
    std::optional<cpu_set_t> cpus;
    if (!cores.empty()) cpus.emplace();
    for (const int cpu : share_of(cores, rank, job.ranks)) CPU_SET(static_cast<size_t>(cpu), &*cpus);
    command.prepare = [supervisor = getpid(), cpus] { become_rank(supervisor, cpus); };
    const base::Descriptor lines = job.tag_output ? output.pipe_for(rank, STDOUT_FILENO) : base::Descriptor();
    const base::Descriptor errors = job.tag_output ? output.pipe_for(rank, STDERR_FILENO) : base::Descriptor();
    command.input = rank == 0 ? -1 : nothing.get();
    command.output = lines.get();
    command.errors = errors.get();
    pids.push_back(base::spawn(command));
  }
  return pids;
}

}  // namespace anyccl::cli
