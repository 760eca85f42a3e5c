#pragma once

#include "cli/bench/plan.hpp"

namespace anyccl::cli::bench {

// Runs the command line again and again, on --library and on --versus in turn, and reports. Returns the exit code.
int compare_libraries(const Arguments& given, const std::vector<std::string>& command_line);

}  // namespace anyccl::cli::bench
