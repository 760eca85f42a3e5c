#pragma once

#include <sys/types.h>

#include <vector>

#include "cli/job/job.hpp"
#include "cli/job/job_output.hpp"

namespace anyccl::cli {

// Starts the ranks as children of this process, and returns their pids, which are also their process groups.
std::vector<pid_t> start_ranks(const Job& job, JobOutput& output);

}  // namespace anyccl::cli
