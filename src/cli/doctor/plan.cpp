#include "cli/doctor/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/text.hpp"
#include "cli/doctor/machine.hpp"

namespace anyccl::cli::doctor {
namespace {

constexpr int kThreadsOnOneGpu = 4;
constexpr int kProcessesOnOneGpu = 3;

class Planner {
 public:
  Planner(const Json& machine, const Task& common, const std::string& device)
      : common_(common),
        driver_(machine["drivers"][device]),
        is_nvidia_(device == "cuda"),
        library_(machine["libraries"][is_nvidia_ ? "nccl" : "rccl"]),
        gpus_(static_cast<int>(driver_["gpus"].size())) {
    common_.device = device;
  }

  void add_to(std::vector<Stage>& stages) const {
    stages.push_back(links());
    if (gpus_ > kMostDirectRanks) {
      stages.push_back(links());
      stages.back().skipped = fmt::format(
          "GPUs {} to {} are left out here and on direct, which takes {} ranks; "
          "to test them, run again with only those visible",
          kMostDirectRanks, gpus_ - 1, kMostDirectRanks);
    }
    stages.push_back(on_processes("collectives", "vendor"));
    stages.push_back(side_by_side("collectives", "direct"));
    stages.push_back(stress());
    stages.push_back(speed());
    // These come last, since killing a rank is the likeliest way to upset a driver.
    stages.push_back(on_processes("killed-rank", "vendor"));
    stages.push_back(on_processes("killed-rank", "direct"));
  }

 private:
  // With several GPUs, each has a process and no setting is changed, so the libraries use the links as in a real job.
  Stage on_processes(const char* name, const std::string& backend) const {
    Stage stage{.task = common_};
    stage.task.name = name;
    stage.task.backend = backend;
    stage.task.gpus = backend == "vendor" ? gpus_ : std::min(gpus_, kMostDirectRanks);
    stage.task.ranks = gpus_ > 1 ? stage.task.gpus : kProcessesOnOneGpu;
    if (gpus_ == 1)
      stage.variables = {{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}, {"NCCL_RAS_ENABLE", "0"}};
    if (backend != "vendor") stage.skipped = obstacle_to_direct();
    if (backend != "direct" && library_["path"].is_null())
      stage.skipped = fmt::format("{} was not found", is_nvidia_ ? "NCCL" : "RCCL");
    return stage;
  }

  // On one NVIDIA GPU, only the kernels of one process run at the same time, so the ranks are threads. Each needs a
  // hardware queue of its own, and no kernel may be loaded while another waits.
  Stage side_by_side(const char* name, const std::string& backend) const {
    Stage stage = on_processes(name, backend);
    if (gpus_ > 1 || !is_nvidia_) return stage;
    stage.task.threads = true;
    stage.task.ranks = kThreadsOnOneGpu;
    stage.variables.insert({{"CUDA_MODULE_LOADING", "EAGER"}, {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}});
    return stage;
  }

  Stage links() const {
    Stage stage = on_processes("links", "direct");
    stage.task.threads = true;
    stage.task.ranks = stage.task.gpus;
    // The pairs that have peer access are tested even if others lack it.
    if (std::cmp_less(refused_pairs().size() * 2, stage.task.gpus * (stage.task.gpus - 1)))
      stage.skipped = lack_of_kernels();
    if (gpus_ == 1) stage.not_applicable = "there is only one GPU";
    return stage;
  }

  // The flags of the LL packets start just below the point at which they wrap around.
  Stage stress() const {
    Stage stage = side_by_side("stress", "direct");
    stage.tuning =
        fmt::format("one_shot_to={},packets_to={},symmetric_from=16,block_bytes=256,staging=65536,first_epoch={}",
                    kStressOneShotTo, kStressPacketsTo, UINT32_MAX - 12);
    return stage;
  }

  Stage speed() const {
    Stage stage = side_by_side("speed", "hybrid");
    if (gpus_ > 1 || !stage.skipped.empty()) return stage;
    stage.variables.insert({{"NCCL_MULTI_RANK_GPU_ENABLE", "1"},
                            {"NCCL_NVLS_ENABLE", "0"},
                            {"NCCL_RUNTIME_CONNECT", "0"},
                            {"NCCL_MAX_CTAS", std::to_string(64 / kThreadsOnOneGpu)}});
    if (!is_nvidia_ || library_version() < std::pair(2, 30))
      stage.not_applicable = "only NCCL 2.30 and later run at full speed with several ranks on one GPU";
    return stage;
  }

  std::pair<int, int> library_version() const {
    const std::vector<std::string> parts = base::split(library_["version"].get<std::string>(), '.');
    return {base::parse_number<int>(parts.at(0)).value_or(0), base::parse_number<int>(parts.at(1)).value_or(0)};
  }

  std::string lack_of_kernels() const {
    const Json error = driver_.value("direct_error", Json("anyccl's kernels could not be loaded"));
    return error.is_null() ? "" : error.get<std::string>();
  }

  std::vector<std::string> refused_pairs() const {
    std::vector<std::string> pairs;
    for (int first = 0; first < kMostDirectRanks; ++first) {
      for (int second = first + 1; second < std::min(gpus_, kMostDirectRanks); ++second) {
        if (!have_peer_access(driver_, first, second)) pairs.push_back(fmt::format("{} and {}", first, second));
      }
    }
    return pairs;
  }

  std::string obstacle_to_direct() const {
    const std::vector<std::string> pairs = refused_pairs();
    if (pairs.empty()) return lack_of_kernels();
    return fmt::format("the driver refuses peer access between GPUs {}{}", pairs[0],
                       pairs.size() > 1 ? fmt::format(", and in {} more pairs", pairs.size() - 1) : "");
  }

  Task common_;
  const Json& driver_;
  bool is_nvidia_;
  const Json& library_;
  int gpus_;
};

}  // namespace

std::vector<Stage> plan_stages(const Json& machine, const Task& common) {
  std::vector<Stage> stages;
  for (const auto& [device, driver] : machine["drivers"].items()) {
    if (driver["error"].is_null()) Planner(machine, common, device).add_to(stages);
  }
  return stages;
}

}  // namespace anyccl::cli::doctor
