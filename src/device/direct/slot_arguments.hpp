// What the host passes to the kernel of the `ordered` back end.
#pragma once

#include "anyccl/anyccl.h"
#include "anyccl/device/context.hpp"

namespace anyccl::device::direct {

inline constexpr unsigned kSlotThreads = 256;

// Rank r's values lie at slots + r * stride, except that this rank's lie at `own`. `out` may be equal to `own`.
struct SlotArguments {
  char* slots;
  char* own;
  char* out;
  uint32_t stride;
  uint32_t bytes;
  int32_t rank;
  int32_t size;
  anyccl_dtype dtype;
  anyccl_op op;
};

}  // namespace anyccl::device::direct
