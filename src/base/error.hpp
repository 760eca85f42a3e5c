#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "base/text.hpp"

namespace anyccl::base {

// Throws std::system_error for the current errno, with the message "<what>: <reason>".
template <class... Parts>
[[noreturn]] void throw_errno(const Parts&... what) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), concat(what...));
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace anyccl::base
