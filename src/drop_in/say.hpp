#pragma once

#include <unistd.h>

#include <string>

#include "base/files.hpp"
#include "base/text.hpp"

namespace anyccl::drop_in {

// Writes one line to standard error. It goes past the C library's streams, whose locks a blocked thread may hold.
inline void say(const std::string& line) { base::write_all(STDERR_FILENO, "anyccl: " + base::printable(line) + "\n"); }

}  // namespace anyccl::drop_in
