#include "runtime/reduce/reduce.hpp"

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/environment.hpp"
#include "runtime/comm/failure.hpp"

namespace anyccl::runtime {
namespace {

// Puts the floating-point unit in its default mode for a scope. Writing the register is slow, and rarely needed.
class IeeeMode {
 public:
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;

#if defined(__x86_64__)
  IeeeMode() : saved_(_mm_getcsr()) {
    if (differs()) _mm_setcsr(kDefault);
  }
  ~IeeeMode() {
    if (differs()) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kDefault = 0x1f80;
  static constexpr unsigned kStickyFlags = 0x3f;
  bool differs() const { return (saved_ & ~kStickyFlags) != kDefault; }
  unsigned saved_;
#elif defined(__aarch64__)
  IeeeMode() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    if (saved_ != 0) write(0);
  }
  ~IeeeMode() {
    if (saved_ != 0) write(saved_);
  }

 private:
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
  uint64_t saved_ = 0;
#else
  IeeeMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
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

const Kernels& chosen_kernels() {
  const std::optional<std::string> wanted = base::environment("ANYCCL_CPU_KERNELS");
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) {
    if (!wanted || base::lower_case(base::trim(*wanted)) == kernels->name) return *kernels;
    names.emplace_back(kernels->name);
  }
  fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_CPU_KERNELS is '", wanted.value_or(""),
       "', but this processor runs only: ", base::join(names, ", "));
}

void fold(const Kernels& kernels, anyccl_dtype dtype, anyccl_op op, const Fold& what) {
  const IeeeMode mode;
  kernels.fold(dtype, op, what);
}

}  // namespace anyccl::runtime
