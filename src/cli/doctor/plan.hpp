// Decides which stages `anyccl doctor --full` runs on a machine, and how their ranks are laid out. It does no I/O.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "cli/doctor/task.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

inline constexpr std::array kStageNames = {"links", "collectives", "stress", "killed-rank", "speed"};

// The stress lowers the sizes at which the direct back end changes its algorithm to these, to get more calls done.
inline constexpr size_t kStressOneShotTo = 8192;
inline constexpr size_t kStressPacketsTo = 32768;

struct Stage {
  Task task;
  std::map<std::string, std::string> variables{};
  std::string tuning{};  // This is added to ANYCCL_DIRECT_TUNING.
  // If one of these is set, it says why the stage does not run. The second is no fault of the machine.
  std::string skipped{};
  std::string not_applicable{};
};

// `machine` is the result of the machine stage, and `common` has the fields that all tasks share.
std::vector<Stage> plan_stages(const Json& machine, const Task& common);

}  // namespace anyccl::cli::doctor
