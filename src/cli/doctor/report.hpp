// Turns the JSON report of `anyccl doctor --full` into text.
#pragma once

#include <string>

#include "cli/json_output.hpp"

namespace anyccl::cli::doctor {

// Returns text such as "collectives on direct, 8 processes on 8 cuda GPUs".
std::string stage_title(const Json& stage);
std::string report_text(const Json& report);

}  // namespace anyccl::cli::doctor
