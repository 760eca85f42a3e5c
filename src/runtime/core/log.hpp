#pragma once

#include <string>

namespace anyccl::runtime {

// Writes a line where ANYCCL_LOG says. Without that variable the library prints nothing.
void log_line(const std::string& message) noexcept;

}  // namespace anyccl::runtime
