#pragma once

#include <stdexcept>
#include <string_view>

#include "base/text.hpp"

namespace anyccl::release {

// The error for a file that cannot be used or a request that cannot be met. Its message tells the user why.
class ReleaseError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void throw_error(const Parts&... why) {
  throw ReleaseError(base::concat(why...));
}

// Runs `action`. If that throws a ReleaseError, this throws it again with `where` in front of the message.
template <class Action>
auto with_context(std::string_view where, Action action) {
  try {
    return action();
  } catch (const ReleaseError& error) {
    if (where.empty()) throw;
    throw_error(where, ": ", error.what());
  }
}

}  // namespace anyccl::release
