#pragma once

#include "base/process.hpp"
#include "release/files/open_file.hpp"

namespace anyccl::release {

struct Captured {
  int wait_status = 0;
  std::string output;
  std::string errors;
};

// Runs a program until it exits, with `input` as its standard input, and returns what it wrote. Standard output is not
// captured if `command` redirects it. Throws std::system_error if the program cannot be started.
Captured capture(base::Command command, std::string_view input = {});
// Returns an anonymous file in memory, for a program's input or output. Unlike a pipe, it never blocks its writer.
OpenFile file_in_memory(std::string_view content = {});

}  // namespace anyccl::release
