// What the command needs from the release tools. A build without them has stand-ins that say what to install.
#pragma once

#include "cli/command.hpp"

namespace anyccl::cli {

std::vector<Command> release_commands();

// If the library has no code that a GPU of this architecture can run, returns the architectures that it does have.
// Returns nothing if it has such code, or if that cannot be told. A final x in `architecture` stands for any digit.
std::optional<std::vector<std::string>> architectures_instead_of(const std::string& library,
                                                                 const std::string& architecture);

}  // namespace anyccl::cli
