#include "runtime/bootstrap/launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {
namespace {

struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  bool by_mpi;
  std::array<const char*, 2> key;  // These variables identify the job, if all of them are set.
};

// Launchers nest, so the innermost kind comes first. A batch script has SLURM_PROCID without being a rank, and only a
// step has SLURM_STEP_NUM_TASKS.
constexpr std::array<Launcher, 4> kLaunchers = {{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", false, {"MASTER_ADDR", "MASTER_PORT"}},
    {"Open MPI",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     true,
     {"PMIX_NAMESPACE", "PMIX_NAMESPACE"}},
    {"PMI", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", true, {}},
    {"srun",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     nullptr,
     false,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

std::optional<int> read_number(const Environment& environment, const char* name) {
  const std::optional<std::string> text = name != nullptr ? environment(name) : std::nullopt;
  if (!text) return std::nullopt;
  const std::optional<int> number = base::parse_number<int>(*text);
  if (!number || *number < 0) fail(ANYCCL_INVALID_ARGUMENT, name, " is '", *text, "'; expected a whole number from 0");
  return number;
}

// Slurm lists the tasks of each node like "4(x2),3".
std::optional<int> slurm_local_size(const Environment& environment) {
  int node = read_number(environment, "SLURM_NODEID").value_or(0);
  for (const std::string& item : base::split(environment("SLURM_STEP_TASKS_PER_NODE").value_or(""), ',')) {
    const size_t repeat = item.find("(x");
    int nodes = 1;
    if (repeat != std::string::npos) {
      nodes = base::parse_number<int>(item.substr(repeat + 2, item.size() - repeat - 3)).value_or(1);
    }
    if (node < nodes) return base::parse_number<int>(item.substr(0, repeat));
    node -= nodes;
  }
  return std::nullopt;
}

// After an elastic restart, the ranks must not join what is left of the attempt before it.
std::string attempt(const Environment& environment) {
  return "|attempt " + environment("TORCHELASTIC_RESTART_COUNT").value_or("0");
}

std::string launcher_key(const Launcher& launcher, const Environment& environment) {
  std::string key = launcher.name;
  for (const char* name : launcher.key) {
    const std::optional<std::string> value = name != nullptr ? environment(name) : std::nullopt;
    if (!value) return "";
    key += "|" + *value;
  }
  return key + "|" + environment("TORCHELASTIC_RUN_ID").value_or("") + attempt(environment);
}

const Launcher* find_launcher(const Environment& environment) {
  const auto* found = std::ranges::find_if(
      kLaunchers, [&](const Launcher& launcher) { return environment(launcher.rank) && environment(launcher.size); });
  return found != kLaunchers.end() ? found : nullptr;
}

// Identifies the job by its launcher's process. That is the nearest ancestor which does not have this rank's variables,
// so wrapper scripts are skipped.
std::string launcher_process(const Launcher& launcher) {
  const auto entry = [](const char* name) { return base::concat(name, "=", base::environment(name).value_or("")); };
  for (pid_t pid = getppid();;) {
    const std::string stat = base::read_file(base::concat("/proc/", pid, "/stat")).value_or("");
    const std::vector<std::string> fields = base::split(stat.substr(stat.rfind(')') + 1), ' ');
    constexpr size_t kParent = 2;
    constexpr size_t kStartTime = 20;
    if (fields.size() <= kStartTime) return base::concat("process ", pid);
    const std::vector<std::string> variables =
        base::split(base::read_file(base::concat("/proc/", pid, "/environ")).value_or(""), '\0');
    if (std::ranges::count(variables, entry(launcher.rank)) == 0 ||
        std::ranges::count(variables, entry(launcher.size)) == 0) {
      return base::concat("process ", pid, " started at ", fields[kStartTime]);
    }
    pid = base::parse_number<pid_t>(fields[kParent]).value_or(0);
  }
}

}  // namespace

std::string explicit_job_key(const Environment& environment) {
  const std::optional<std::string> id = environment("ANYCCL_JOB_ID");
  return id ? "job " + *id + attempt(environment) : "";
}

JobInfo read_job_info(const Environment& environment) {
  JobInfo job;
  job.job_key = explicit_job_key(environment);
  const Launcher* launcher = find_launcher(environment);
  if (launcher == nullptr) return job;

  job.launcher = launcher->name;
  // srun starts MPI programs too, when it provides PMIx.
  job.by_mpi = launcher->by_mpi || (job.launcher == "srun" && environment("PMIX_RANK"));
  job.rank = read_number(environment, launcher->rank).value_or(0);
  job.size = read_number(environment, launcher->size).value_or(0);
  if (job.rank >= job.size) {
    fail(ANYCCL_INVALID_ARGUMENT, launcher->rank, " is ", job.rank, ", which is not below ", launcher->size, " (",
         job.size, ")");
  }
  job.local_rank = read_number(environment, launcher->local_rank);
  job.local_size = read_number(environment, launcher->local_size);
  // A wrapper script may have copied mpirun's variables to torchrun's.
  for (const Launcher& outer : kLaunchers) {
    if (!outer.by_mpi || environment(outer.rank) != environment(launcher->rank) ||
        environment(outer.size) != environment(launcher->size))
      continue;
    job.by_mpi = true;
    if (!job.local_rank) job.local_rank = read_number(environment, outer.local_rank);
    if (!job.local_size) job.local_size = read_number(environment, outer.local_size);
  }
  // Under `srun --mpi=pmi2` the ranks come from PMI, but only Slurm says where they are.
  if (!job.local_size && environment("SLURM_STEP_NUM_TASKS") == environment(launcher->size) &&
      environment("SLURM_PROCID") == environment(launcher->rank)) {
    job.local_rank = read_number(environment, "SLURM_LOCALID");
    job.local_size = slurm_local_size(environment);
  }
  if (job.job_key.empty()) job.job_key = launcher_key(*launcher, environment);
  return job;
}

JobInfo current_job_info() {
  JobInfo job = read_job_info(base::environment);
  const Launcher* launcher = find_launcher(base::environment);
  if (launcher != nullptr && job.job_key.empty()) {
    job.job_key = launcher_process(*launcher) + attempt(base::environment);
    job.key_is_local = true;
  }
  return job;
}

}  // namespace anyccl::runtime
