// What the command takes from the release tools. A build without them has stand-ins that say what to install.
#pragma once

#include "cli/command.hpp"

namespace anyccl::cli {

std::vector<Command> release_commands();

// The architectures that the library has code for, if it has none that a GPU of this architecture can run. Nothing if
// it has some, or if that cannot be told. An x stands for any last digit.
std::optional<std::vector<std::string>> architectures_instead_of(const std::string& library,
                                                                 const std::string& architecture);

}  // namespace anyccl::cli
