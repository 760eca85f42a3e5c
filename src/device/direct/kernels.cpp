// The kernels' entry points. The driver compiles a whole module when it loads it, so they come in five, of which a
// communicator needs three: ANYCCL_MODULE_<NAME> picks one, and ANYCCL_MODULE_ALL is for plain C++.
#define ANYCCL_FLAT_GRID
#include "device/direct/fused.hpp"

using namespace anyccl::device;
using namespace anyccl::device::direct;

namespace {

// From sm_90 on, a kernel can be launched while the one before it still runs, which hides about a microsecond.
[[maybe_unused]] ANYCCL_DEVICE const Arguments& after_previous_kernel(const Arguments* call) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (call->overlaps != 0) asm volatile("griddepcontrol.launch_dependents;");
#endif
  return *call;
}

}  // namespace

#if defined(ANYCCL_ON_HOST)
#define ANYCCL_ENTRY(name) extern "C" __attribute__((visibility("default"))) void name(const Arguments call)
#elif defined(__HIP__)
#define ANYCCL_ENTRY(name) \
  extern "C" ANYCCL_KERNEL __attribute__((amdgpu_flat_work_group_size(1, kThreads))) void name(const Arguments call)
#else
#define ANYCCL_ENTRY(name) \
  extern "C" ANYCCL_KERNEL __attribute__((launch_bounds(kThreads, 1))) void name(const Arguments call)
#endif

// NOLINTBEGIN(bugprone-macro-parentheses, performance-unnecessary-value-param)
#define ANYCCL_COLLECTIVES(suffix, Variant)                                               \
  ANYCCL_ENTRY(anyccl_packets_##suffix) {                                                 \
    exchange_through<Variant, PacketLink<Variant::kRanks>>(after_previous_kernel(&call)); \
  }                                                                                       \
  ANYCCL_ENTRY(anyccl_staged_##suffix) {                                                  \
    exchange_through<Variant, StagedLink<Variant::kRanks>>(after_previous_kernel(&call)); \
  }                                                                                       \
  ANYCCL_ENTRY(anyccl_symmetric_##suffix) { exchange_in_place<Variant>(after_previous_kernel(&call)); }

#define ANYCCL_FAST_KERNELS(ranks)                                                                                    \
  ANYCCL_COLLECTIVES(fast##ranks, Fast<ranks>)                                                                        \
  ANYCCL_ENTRY(anyccl_one_shot_float32_fast##ranks) { one_shot<ranks, Float32Format>(after_previous_kernel(&call)); } \
  ANYCCL_ENTRY(anyccl_one_shot_bfloat16_fast##ranks) {                                                                \
    one_shot<ranks, BFloat16Format>(after_previous_kernel(&call));                                                    \
  }                                                                                                                   \
  ANYCCL_ENTRY(anyccl_one_shot_float16_fast##ranks) { one_shot<ranks, Float16Format>(after_previous_kernel(&call)); } \
  ANYCCL_ENTRY(anyccl_fused_fast##ranks) { all_reduce_and_normalise<ranks>(after_previous_kernel(&call)); }

#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_FAST2)
ANYCCL_FAST_KERNELS(2)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_FAST4)
ANYCCL_FAST_KERNELS(4)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_FAST8)
ANYCCL_FAST_KERNELS(8)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_GENERAL)
ANYCCL_COLLECTIVES(general, General)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_NORM)
ANYCCL_ENTRY(anyccl_ragged_norm) { normalise_rows<false>(call.norm, call.out, call.dtype); }
ANYCCL_ENTRY(anyccl_aligned_norm) { normalise_rows<true>(call.norm, call.out, call.dtype); }
#endif
// NOLINTEND(bugprone-macro-parentheses, performance-unnecessary-value-param)
