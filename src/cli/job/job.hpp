#pragma once

#include <string>
#include <vector>

namespace anyccl::cli {

struct Job {
  int ranks = 1;
  std::vector<std::string> program;
  bool bind = true;
  bool tag_output = false;
  bool keep_going = false;        // The other ranks go on when one fails.
  double grace = 3;               // The seconds between SIGTERM and SIGKILL.
  bool names_failed_rank = true;  // This is off for programs that explain their own exit status.
};

// Runs the ranks until they and all their descendants have ended. It returns the status of the first rank that failed,
// or else 1 if output was lost. It forks, so the process must not have started any thread.
int run_job(const Job& job);

}  // namespace anyccl::cli
