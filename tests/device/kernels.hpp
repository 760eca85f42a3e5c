// Kernels that use each primitive of the device API. They are built as plain C++, and by nvcc for a real GPU.
#pragma once

#include "anyccl/device.hpp"

namespace anyccl::test {

struct Job {
  const void* context = nullptr;
  char* data = nullptr;  // This points into the symmetric heap.
  uint64_t bytes = 0;
  uint32_t rounds = 0;
  int32_t choice = 0;
  anyccl_dtype dtype = ANYCCL_F32;
  anyccl_op op = ANYCCL_SUM;
};

// Each block of ring_kernel has three slots of this size: its source, what was put to it, and what it got.
inline constexpr size_t kRingSlot = 8192;

enum Failing : int32_t {
  kWaitForRank1,
  kWaitForAnyone,
  kBarrier,
  kBadRank,
  kBadSignal,
  kBadBarrier,
  kBadAddress,
  kBadLength
};

extern "C" ANYCCL_KERNEL void ranks_kernel(Job job);
extern "C" ANYCCL_KERNEL void ring_kernel(Job job);
extern "C" ANYCCL_KERNEL void atomics_kernel(Job job);
extern "C" ANYCCL_KERNEL void compare_kernel(Job job);
extern "C" ANYCCL_KERNEL void barrier_kernel(Job job);
extern "C" ANYCCL_KERNEL void multicast_kernel(Job job);
extern "C" ANYCCL_KERNEL void all_reduce_kernel(Job job);
extern "C" ANYCCL_KERNEL void count_kernel(Job job);
extern "C" ANYCCL_KERNEL void failing_kernel(Job job);

}  // namespace anyccl::test
