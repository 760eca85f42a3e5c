#include "cli/doctor/checks.hpp"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "anyccl/anyccl.hpp"
#include "cli/command.hpp"
#include "cli/doctor/machine.hpp"

namespace anyccl::cli::doctor {
namespace {

// Returns why the direct back end cannot run on these GPUs, or null. It also fills the driver's cache of compiled
// kernels, before many processes ask for them at once.
Json try_own_kernels(const std::string& device) {
  write_record("doing", "loading anyccl's kernels on " + device);
  Options options;
  options.device = device.c_str();
  options.backend = "direct";
  try {
    const LocalRanks alone(1, options);
    return nullptr;
  } catch (const Error& error) {
    if (error.status() != ANYCCL_UNAVAILABLE && error.status() != ANYCCL_UNSUPPORTED)
      write_record("problem", error.what());
    return error.what();
  }
}

void examine_machine() {
  write_record("doing", "starting the drivers");
  Json machine = machine_facts();
  write_record("results", {{"machine", machine}});
  if (lacks_code(machine)) write_record("problem", "a vendor's library has no code for one of the GPUs");
  for (const auto& [device, driver] : machine["drivers"].items()) {
    if (driver["error"].is_null()) driver["direct_error"] = try_own_kernels(device);
  }
  write_record("results", {{"machine", machine}});
}

// This is the measurement of `anyccl tune`, which times the two back ends in turn.
void measure_speed(Tester& tester) {
  Communicator comm = tester.connect();
  tester.doing("timing direct beside vendor");
  const Json report = Json::parse(comm.tune(tester.task().quick ? 1024 : tester.task().scaled(size_t{64} << 20, 1024)));
  Json times = report["results"];
  for (Json& row : times) row.erase("choice");
  tester.results({{"library", report["library"]}, {"times", times}});
  tester.host().barrier();
}

bool run_ranks_of(const Task& task) {
  const std::map<std::string, Check> checks = {{"collectives", check_collectives},
                                               {"stress", check_stress},
                                               {"killed-rank", check_killed_rank},
                                               {"speed", measure_speed}};
  std::vector<int> gpu_of_rank(static_cast<size_t>(task.ranks));
  for (int rank = 0; rank < task.ranks; ++rank) gpu_of_rank[static_cast<size_t>(rank)] = rank % task.gpus;
  if (task.threads) return run_threads(task, gpu_of_rank, "", checks.at(task.name));
  int rank = 0;
  check(anyccl_launcher_place(&rank, nullptr, nullptr, nullptr));
  // NCCL and RCCL let processes share a GPU only if they take them for different hosts.
  if (task.takes_turns()) setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
  return run_rank(task, rank, gpu_of_rank, "", checks.at(task.name));
}

}  // namespace

void run_task(const Task& task) {
  bool finished = true;
  if (task.name == "machine") {
    examine_machine();
  } else if (task.name == "links") {
    check_links(task);
  } else {
    finished = run_ranks_of(task);
  }
  if (finished) write_record("done", true);
  // Skip the exit handlers. After a fault, a vendor's library may still be aborting on another thread.
  std::fflush(stdout);
  std::_Exit(finished ? kSuccess : kFailure);
}

}  // namespace anyccl::cli::doctor
