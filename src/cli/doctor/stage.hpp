#pragma once

#include <string>
#include <vector>

#include "cli/doctor/plan.hpp"
#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

struct StageOutcome {
  std::vector<std::string> problems;  // The stage has failed if there is one.
  std::string unfinished;             // If the stage was stopped while it was still making progress, this says so.
  double seconds = 0;
  Json results = Json::object();
  std::vector<std::string> log;  // The last lines that the processes printed, apart from their records.
};

// Runs a stage under `anyccl run`, and kills it if it takes longer than `seconds`. The calling process never touches a
// GPU, so it survives whatever a driver does.
StageOutcome run_stage(const Stage& stage, double seconds);

}  // namespace anyccl::cli::doctor
