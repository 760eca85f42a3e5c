#pragma once

#include "base/process.hpp"

namespace anyccl::release {

struct Captured {
  int wait_status = 0;
  std::string output;
  std::string errors;
};

// Runs a program to its end, with `input` to read. Throws std::system_error if it cannot be started.
Captured capture(base::Command command, std::string_view input = {});
// Returns a child's wait status.
int wait_for(pid_t child);

}  // namespace anyccl::release
