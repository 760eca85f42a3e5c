// The frame around each function that the drop-in exports.
#pragma once

#include "drop_in/library/calls.hpp"

namespace anyccl::drop_in {

// Returns `forward()` for a call that the real library makes itself, and `wrapped(Forward)` for one of the program's.
// It is always inlined, so that it sees the exported function's return address.
template <class ForwardCall, class Wrapped>
[[gnu::always_inline]] inline int exported(const ForwardCall& forward, const Wrapped& wrapped) {
  if (InsideLibrary::is_caller(__builtin_return_address(0))) return forward();
  try {
    return wrapped(Forward(forward));
  } catch (const std::exception& error) {
    return report_error(ANYCCL_SYSTEM_ERROR, error.what());
  }
}

}  // namespace anyccl::drop_in

// A function object that makes the exported function's own call on the real library, with copies of the arguments.
#define ANYCCL_FORWARD(name, ...) [=] { return ANYCCL_REAL(name)(__VA_ARGS__); }
