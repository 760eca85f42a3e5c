// Runs the calls that a program has made on NCCL or RCCL, for anyccl_intercept.
#pragma once

#include <span>

#include "anyccl/intercept.h"
#include "runtime/comm/communicator.hpp"

namespace anyccl::runtime {

struct InterceptedCall {
  Communicator* communicator;
  Call call;
  anyccl_intercepted_call* given;
};

// The calls have passed their checks. This fills in each `why_library` before it calls `forward`.
void run_intercepted(std::span<const InterceptedCall> calls, void (*forward)(void*), void* context);

}  // namespace anyccl::runtime
