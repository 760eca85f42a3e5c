// The few operations that differ between NVIDIA, AMD and the host. Each platform has the same set:
//
//   thread_index, thread_count, block_index, block_count   flattened over x, y and z
//   sync_block                a barrier for the block, which also orders its accesses to global memory
//   all_in_block              the same, and tells whether all threads passed true
//   block_memory<T>           storage that the block shares
//   load_relaxed, store_relaxed, fetch_add, exchange, compare_exchange   relaxed, at system scope
//   store_release, add_release                                           release, at system scope
//   poll, after_polls         any number of the first and then the second make an acquire, at system scope
//   announce                  store_release, or less where that is enough to say "I am here"
//   fence, nanoseconds, pause
//   load_pack, store_pack     16 aligned bytes of global memory
//   load_line, store_line     the same, as two 8-byte words that do not tear
//   add, multiply, divide, square_root   rounded to nearest even, keeping subnormals
#ifndef ANYCCL_DEVICE_PLATFORM_HPP_
#define ANYCCL_DEVICE_PLATFORM_HPP_

#include "anyccl/device/context.hpp"

namespace anyccl::device {

enum class Scope : int32_t { block = 0, gpu = 1, system = 2 };

struct Pack {
  uint32_t words[4];
};
inline constexpr unsigned kPackBytes = 16;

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
