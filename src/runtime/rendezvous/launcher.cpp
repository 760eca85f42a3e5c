#include "runtime/rendezvous/launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "runtime/comm/failure.hpp"

namespace anyccl::runtime {
namespace {

struct Family {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  bool by_mpi;
  std::array<const char*, 2> key;  // Usable when all are set.
};

// Launchers nest, so the innermost kind comes first. A batch script has SLURM_PROCID without being a rank, and only a
// step has SLURM_STEP_NUM_TASKS.
constexpr std::array<Family, 4> kFamilies = {{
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

// An elastic restart must not meet what is left of the attempt before it.
std::string attempt(const Environment& environment) {
  return "|attempt " + environment("TORCHELASTIC_RESTART_COUNT").value_or("0");
}

std::string launcher_key(const Family& family, const Environment& environment) {
  std::string key = family.name;
  for (const char* name : family.key) {
    const std::optional<std::string> value = name != nullptr ? environment(name) : std::nullopt;
    if (!value) return "";
    key += "|" + *value;
  }
  return key + "|" + environment("TORCHELASTIC_RUN_ID").value_or("") + attempt(environment);
}

const Family* find_family(const Environment& environment) {
  const auto* found = std::ranges::find_if(
      kFamilies, [&](const Family& family) { return environment(family.rank) && environment(family.size); });
  return found != kFamilies.end() ? found : nullptr;
}

// The launcher is the nearest ancestor that was not itself started as this rank, as a wrapper script is.
std::string launcher_process(const Family& family) {
  const auto entry = [](const char* name) { return base::concat(name, "=", base::environment(name).value_or("")); };
  for (pid_t pid = getppid();;) {
    const std::string stat = base::read_file(base::concat("/proc/", pid, "/stat")).value_or("");
    const std::vector<std::string> fields = base::split(stat.substr(stat.rfind(')') + 1), ' ');
    constexpr size_t kParent = 2;
    constexpr size_t kStartTime = 20;
    if (fields.size() <= kStartTime) return base::concat("process ", pid);
    const std::vector<std::string> variables =
        base::split(base::read_file(base::concat("/proc/", pid, "/environ")).value_or(""), '\0');
    if (std::ranges::count(variables, entry(family.rank)) == 0 ||
        std::ranges::count(variables, entry(family.size)) == 0) {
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

Launch read_launch(const Environment& environment) {
  Launch launch;
  launch.job_key = explicit_job_key(environment);
  const Family* family = find_family(environment);
  if (family == nullptr) return launch;

  launch.launcher = family->name;
  // srun starts MPI programs too, when it provides PMIx.
  launch.by_mpi = family->by_mpi || (launch.launcher == "srun" && environment("PMIX_RANK"));
  launch.rank = read_number(environment, family->rank).value_or(0);
  launch.size = read_number(environment, family->size).value_or(0);
  if (launch.rank >= launch.size) {
    fail(ANYCCL_INVALID_ARGUMENT, family->rank, " is ", launch.rank, ", which is not below ", family->size, " (",
         launch.size, ")");
  }
  launch.local_rank = read_number(environment, family->local_rank);
  launch.local_size = read_number(environment, family->local_size);
  // A wrapper script may have copied mpirun's variables to torchrun's.
  for (const Family& outer : kFamilies) {
    if (!outer.by_mpi || environment(outer.rank) != environment(family->rank) ||
        environment(outer.size) != environment(family->size))
      continue;
    launch.by_mpi = true;
    if (!launch.local_rank) launch.local_rank = read_number(environment, outer.local_rank);
    if (!launch.local_size) launch.local_size = read_number(environment, outer.local_size);
  }
  // Under `srun --mpi=pmi2` the ranks come from PMI, but only Slurm says where they are.
  if (!launch.local_size && environment("SLURM_STEP_NUM_TASKS") == environment(family->size) &&
      environment("SLURM_PROCID") == environment(family->rank)) {
    launch.local_rank = read_number(environment, "SLURM_LOCALID");
    launch.local_size = slurm_local_size(environment);
  }
  if (launch.job_key.empty()) launch.job_key = launcher_key(*family, environment);
  return launch;
}

Launch current_launch() {
  Launch launch = read_launch(base::environment);
  const Family* family = find_family(base::environment);
  if (family != nullptr && launch.job_key.empty()) {
    launch.job_key = launcher_process(*family) + attempt(base::environment);
    launch.key_is_local = true;
  }
  return launch;
}

}  // namespace anyccl::runtime
