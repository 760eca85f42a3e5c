#include "runtime/reduce/reduce.hpp"

#include "base/environment.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/reduce/ieee_mode.hpp"

namespace anyccl::runtime {

std::vector<const CpuKernels*> supported_kernels() {
  std::vector<const CpuKernels*> supported;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    supported.push_back(&kAvx512Kernels);
  }
  if (__builtin_cpu_supports("avx2")) supported.push_back(&kAvx2Kernels);  // Every such processor has F16C too.
#endif
  supported.push_back(&kBaselineKernels);
  return supported;
}

const CpuKernels& chosen_kernels() {
  const std::optional<std::string> wanted = base::environment("ANYCCL_CPU_KERNELS");
  std::vector<std::string> names;
  for (const CpuKernels* kernels : supported_kernels()) {
    if (!wanted || base::lower_case(base::trim(*wanted)) == kernels->name) return *kernels;
    names.emplace_back(kernels->name);
  }
  fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_CPU_KERNELS is '", wanted.value_or(""),
       "', but this processor runs only: ", base::join(names, ", "));
}

void fold(const CpuKernels& kernels, anyccl_dtype dtype, anyccl_op op, const Fold& what) {
  const IeeeMode mode;
  kernels.fold(dtype, op, what);
}

}  // namespace anyccl::runtime
