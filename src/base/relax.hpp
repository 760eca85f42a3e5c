#pragma once

namespace anyccl::base {

// Tells the processor that this thread is spinning.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace anyccl::base
