#pragma once

#include <stdexcept>
#include <string_view>

#include "base/text.hpp"

namespace anyccl::release {

// A file that cannot be used, or a request that cannot be met. The message says why.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... why) {
  throw Refusal(base::concat(why...));
}

// Puts `where` in front of the refusals of `action`.
template <class Action>
auto within(std::string_view where, Action action) {
  try {
    return action();
  } catch (const Refusal& refusal) {
    if (where.empty()) throw;
    refuse(where, ": ", refusal.what());
  }
}

}  // namespace anyccl::release
