#pragma once

#include "base/process.hpp"
#include "release/files/open_file.hpp"

namespace anyccl::release {

struct Captured {
  int wait_status = 0;
  std::string output;
  std::string errors;
};

// Runs a program to its end, with `input` to read. An output that `command` names is not captured. Throws
// std::system_error if it cannot be started.
Captured capture(base::Command command, std::string_view input = {});
// For a program's input or output. Unlike a pipe, it never makes its writer wait.
OpenFile file_in_memory(std::string_view content = {});

}  // namespace anyccl::release
