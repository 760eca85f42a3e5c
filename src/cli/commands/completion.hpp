#pragma once

#include "cli/command.hpp"

namespace anyccl::cli {

// `commands` are all that there are, by the time that it runs.
Command completion_command(const std::vector<Command>& commands);

}  // namespace anyccl::cli
