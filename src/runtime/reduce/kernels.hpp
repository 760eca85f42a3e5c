// What each instruction set's build provides. Those builds may include nothing with inline functions of its own: the
// linker could keep the AVX-512 copy of one for everybody.
#pragma once

#include <cstddef>

#include "anyccl/anyccl.h"

namespace anyccl::runtime {

struct Fold {
  const void* const* sources;  // Combined left to right. Any alignment; `out` may be one of them.
  int source_count;
  size_t count;
  void* out;
  void* second_out = nullptr;  // Gets the same result, through the cache.
  bool streaming = false;      // Write `out` past the cache.
  int divisor = 0;             // Of an average; 0 for the number of sources.
};

struct Kernels {
  const char* name;
  void (*fold)(anyccl_dtype, anyccl_op, const Fold&);
  // At least 64 bytes.
  void (*copy)(void* to, const void* from, size_t bytes, bool streaming);
};

extern const Kernels kBaselineKernels;
#if defined(__x86_64__)
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
#endif

}  // namespace anyccl::runtime
