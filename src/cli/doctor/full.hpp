// `anyccl doctor --full`: the acceptance run of a node's GPUs.
#pragma once

#include <string>
#include <vector>

namespace anyccl::cli::doctor {

struct FullRun {
  std::string report_file;        // If this is empty, the name follows from the format.
  std::vector<std::string> only;  // The stages to run. If it is empty, all run.
  bool json = false;
  bool quick = false;
  double deadline_factor = 1;
};

// Runs the stages, prints and stores the report, and returns the exit status.
int run_full(const FullRun& given);

}  // namespace anyccl::cli::doctor
