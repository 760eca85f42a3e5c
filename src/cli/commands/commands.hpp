// The commands of the runtime. Each is defined in the file of its name.
#pragma once

#include "cli/command.hpp"

namespace anyccl::cli {

Command exec_command();
Command run_command();
Command bench_command();
Command doctor_command();
Command status_command();
Command tune_command();

}  // namespace anyccl::cli
