// What the build for each instruction set provides. Those builds must not include any header with inline functions,
// because the linker could keep the AVX-512 copy of such a function for all callers.
#pragma once

#include <cstddef>

#include "anyccl/anyccl.h"

namespace anyccl::runtime {

struct Copy {
  void* to;
  const void* from;
};

struct Fold {
  // They are combined from left to right. They need no alignment, and `out` may be one of them.
  const void* const* sources;
  int source_count;
  size_t count;
  void* out;
  void* second_out = nullptr;  // This gets the same result, written through the cache.
  bool streaming = false;      // Write `out` past the cache.
  int divisor = 0;             // What an average divides by. 0 means the number of sources.
  // Copies of as many bytes as the result has, which are made in the same loop and written as `out` is. A core keeps
  // more transfers in flight that way than with one loop after the other. Each `to` must lie at the same place in its
  // cache line as `out` does. A `from` may be `second_out`.
  const Copy* copies = nullptr;
  int copy_count = 0;
};

struct CpuKernels {
  const char* name;
  void (*fold)(anyccl_dtype, anyccl_op, const Fold&);
  // In both of these, `bytes` must be at least 64.
  void (*copy)(void* to, const void* from, size_t bytes, bool streaming);
  // Makes two copies in one loop, and writes the first past the cache. The second may overwrite the first one's source.
  void (*copy_two)(Copy streamed, Copy cached, size_t bytes);
};

extern const CpuKernels kBaselineKernels;
#if defined(__x86_64__)
extern const CpuKernels kAvx2Kernels;
extern const CpuKernels kAvx512Kernels;
#endif

}  // namespace anyccl::runtime
