// Reductions and copies on the CPU.
#pragma once

#include <cstring>
#include <vector>

#include "runtime/reduce/kernels.hpp"

namespace anyccl::runtime {

// The builds that this processor can run, best first.
std::vector<const CpuKernels*> supported_kernels();

// The best of those, or the one that ANYCCL_CPU_KERNELS names.
const CpuKernels& chosen_kernels();

// Copies with the processor's own instruction for that, if it has one. `rep movsb` writes whole cache lines without
// reading them first.
inline void copy_string(void* to, const void* from, size_t bytes) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
#else
  std::memcpy(to, from, bytes);
#endif
}

// Runs the kernel in IEEE mode, whatever rounding, flushing and trapping the caller has set.
void fold(const CpuKernels& kernels, anyccl_dtype dtype, anyccl_op op, const Fold& what);

}  // namespace anyccl::runtime
