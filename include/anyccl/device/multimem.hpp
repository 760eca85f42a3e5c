// NVLink's multicast instructions, from sm_90 on.
#ifndef ANYCCL_DEVICE_MULTIMEM_HPP_
#define ANYCCL_DEVICE_MULTIMEM_HPP_

#include "anyccl/anyccl.h"
#include "anyccl/device/platform.hpp"

// The bitcode defines this macro itself, because one file of it serves GPUs with and without these instructions.
#if !defined(ANYCCL_HAS_MULTIMEM)
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define ANYCCL_HAS_MULTIMEM true
#else
#define ANYCCL_HAS_MULTIMEM false
#endif
#endif

namespace anyccl::device {
inline namespace ANYCCL_PLATFORM {

#if ANYCCL_HAS_MULTIMEM

#define ANYCCL_LOAD_SUM(type, vector_type)                                                            \
  if (bytes == 4) {                                                                                   \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" type " %0, [%1];"                        \
                 : "=r"(pack.words[0])                                                                \
                 : "l"(at)                                                                            \
                 : "memory");                                                                         \
  } else {                                                                                            \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" vector_type " {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3]) \
                 : "l"(at)                                                                            \
                 : "memory");                                                                         \
  }

ANYCCL_DEVICE Pack multimem_load_sum(const void* at, unsigned bytes, anyccl_dtype dtype) {
  Pack pack = {};
  if (dtype == ANYCCL_F32) {
    ANYCCL_LOAD_SUM(".f32", ".v4.f32")
  } else if (dtype == ANYCCL_BF16) {
    ANYCCL_LOAD_SUM(".acc::f32.bf16x2", ".acc::f32.v4.bf16x2")
  } else {
    ANYCCL_LOAD_SUM(".acc::f32.f16x2", ".acc::f32.v4.f16x2")
  }
  return pack;
}
#undef ANYCCL_LOAD_SUM

ANYCCL_DEVICE void multimem_store(void* at, unsigned bytes, Pack pack) {
  if (bytes == 4) {
    asm volatile("multimem.st.relaxed.sys.global.b32 [%0], %1;" ::"l"(at), "r"(pack.words[0]) : "memory");
  } else {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(pack.words[0]),
                 "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3])
                 : "memory");
  }
}

// Orders accesses through the multicast address with those through the ordinary ones.
ANYCCL_DEVICE void fence_aliases() { asm volatile("fence.proxy.alias;" ::: "memory"); }

#else

// These are never called, because a build without the instructions never has the feature kMultimem.
ANYCCL_DEVICE Pack multimem_load_sum(const void* /*at*/, unsigned /*bytes*/, anyccl_dtype /*dtype*/) { return {}; }
ANYCCL_DEVICE void multimem_store(void* /*at*/, unsigned /*bytes*/, Pack /*pack*/) {}
ANYCCL_DEVICE void fence_aliases() {}

#endif

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
