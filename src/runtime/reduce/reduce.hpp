// Reductions and copies on the CPU.
#pragma once

#include <vector>

#include "runtime/reduce/kernels.hpp"

namespace anyccl::runtime {

// The builds that this processor can run, best first.
std::vector<const CpuKernels*> supported_kernels();

// The best of those, or the one that ANYCCL_CPU_KERNELS names.
const CpuKernels& chosen_kernels();

// Runs the kernel in IEEE mode, whatever rounding, flushing and trapping the caller has set.
void fold(const CpuKernels& kernels, anyccl_dtype dtype, anyccl_op op, const Fold& what);

}  // namespace anyccl::runtime
