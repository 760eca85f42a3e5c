// The work of the stages, which is done in processes of their own.
#pragma once

#include "cli/doctor/task.hpp"
#include "cli/doctor/tester.hpp"

namespace anyccl::cli::doctor {

// Runs this process's part of a task, and exits.
[[noreturn]] void run_task(const Task& task);

void check_links(const Task& task);
void check_collectives(Tester& tester);
void check_stress(Tester& tester);
void check_killed_rank(Tester& tester);

}  // namespace anyccl::cli::doctor
