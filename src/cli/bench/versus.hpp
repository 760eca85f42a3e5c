#pragma once

#include "cli/bench/plan.hpp"

namespace anyccl::cli::bench {

// Runs the command line repeatedly, on --library and on --versus in turn, and prints the comparison. Returns the exit
// code.
int compare_libraries(const Arguments& given, const std::vector<std::string>& command_line);

}  // namespace anyccl::cli::bench
