#pragma once

#include <sys/types.h>

#include <csignal>

#include "cli/job/job.hpp"

namespace anyccl::cli {

// Returns SIGCHLD and the signals that are passed on to the ranks.
sigset_t job_signals();

// Runs the job in a child of `launcher`, and returns the exit status. job_signals() must be blocked.
int supervise(const Job& job, pid_t launcher);

}  // namespace anyccl::cli
