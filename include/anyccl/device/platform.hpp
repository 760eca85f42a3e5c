// The few operations that differ between NVIDIA, AMD and the host. Each platform implements the same set:
//
// - thread_index, thread_count, block_index and block_count are flattened over x, y and z.
// - sync_block is a barrier for the block, which also orders the block's accesses to global memory.
// - all_in_block is the same barrier, and returns whether all threads passed true.
// - block_memory<T> returns storage that the threads of the block share.
// - load_relaxed, store_relaxed, fetch_add, exchange and compare_exchange are relaxed atomics at system scope.
// - store_release and add_release are releases at system scope.
// - poll reads a flag. Any number of polls followed by after_polls make an acquire at system scope.
// - announce stores a flag that publishes only what earlier kernels wrote. It skips the release where it can.
// - fence orders a thread's accesses, nanoseconds reads a clock, and pause backs off between two polls.
// - load_pack and store_pack move 16 aligned bytes of global memory.
// - load_line and store_line do the same as two 8-byte words, each of which is atomic.
// - add, multiply, divide and square_root round to nearest even, and keep subnormals.
#ifndef ANYCCL_DEVICE_PLATFORM_HPP_
#define ANYCCL_DEVICE_PLATFORM_HPP_

#include "anyccl/device/context.hpp"

namespace anyccl::device {

enum class Scope : int32_t { block = 0, gpu = 1, system = 2 };

// Sixteen bytes of elements, which is the unit in which kernels move and reduce data.
struct Pack {
  uint32_t words[4];
};
inline constexpr unsigned kPackBytes = 16;

// Two 8-byte words that are loaded or stored together. Each word is atomic, but the pair is not.
struct Line {
  uint64_t low;
  uint64_t high;
};

}  // namespace anyccl::device

// Each platform's code lies in a namespace of its own, so that one program can hold several.
#if defined(__HIP__)
#define ANYCCL_PLATFORM on_amd
#elif defined(__CUDACC__) || defined(__CUDA__)
#define ANYCCL_PLATFORM on_nvidia
#else
#define ANYCCL_PLATFORM on_host
#define ANYCCL_ON_HOST
#endif

// ANYCCL_DEVICE marks a function that kernels call, ANYCCL_INLINED such a lambda, and ANYCCL_KERNEL a kernel.
#if defined(ANYCCL_ON_HOST)
#define ANYCCL_DEVICE inline
#define ANYCCL_INLINED
#define ANYCCL_KERNEL
#define ANYCCL_UNROLL
#define ANYCCL_KEEP_ROLLED
#elif defined(__NVCC__)
#define ANYCCL_DEVICE __device__ __forceinline__
#define ANYCCL_INLINED
#define ANYCCL_KERNEL __global__
#define ANYCCL_UNROLL _Pragma("unroll")
#define ANYCCL_KEEP_ROLLED _Pragma("unroll 1")
#else
#define ANYCCL_DEVICE __attribute__((device, always_inline)) inline
#define ANYCCL_INLINED __attribute__((always_inline))
#define ANYCCL_KERNEL __attribute__((global))
#define ANYCCL_UNROLL _Pragma("unroll")
#define ANYCCL_KEEP_ROLLED _Pragma("unroll 1")
#endif

#if defined(ANYCCL_ON_HOST)
#include "anyccl/device/host.hpp"
#elif defined(__HIP__)
#include "anyccl/device/amd.hpp"
#else
#include "anyccl/device/nvidia.hpp"
#endif

#endif
