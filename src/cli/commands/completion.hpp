#pragma once

#include "cli/command.hpp"

namespace anyccl::cli {

// `commands` is read only when this command runs, and must hold all commands by then.
Command completion_command(const std::vector<Command>& commands);

}  // namespace anyccl::cli
