#pragma once

#include "cli/bench/plan.hpp"

namespace anyccl::cli::bench {

// Runs this process's share of the plan. Returns how many wrong elements it knows of.
size_t run_plan(const Plan& plan);

}  // namespace anyccl::cli::bench
