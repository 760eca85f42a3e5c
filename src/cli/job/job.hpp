#pragma once

#include <string>
#include <vector>

namespace anyccl::cli {

struct Job {
  int ranks = 1;
  std::vector<std::string> program;
  bool bind = true;
  bool tag_output = false;
  bool names_failed_rank = true;  // This is off for programs that explain their own exit status.
};

// Runs the ranks until they exit. If one fails, this ends the others and returns that rank's status.
int run_job(const Job& job);

}  // namespace anyccl::cli
