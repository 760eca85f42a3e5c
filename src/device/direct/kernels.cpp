// The kernels' entry points. The driver compiles a whole module when it loads it, so they come in five, of which a
// communicator needs three: ANYCCL_MODULE_<NAME> picks one, and ANYCCL_MODULE_ALL is for plain C++.
#include "device/direct/fused.hpp"

using namespace anyccl::device::direct;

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
#define ANYCCL_COLLECTIVES(suffix, Variant)                                                               \
  ANYCCL_ENTRY(anyccl_packets_##suffix) { exchange_through<Variant, PacketLink<Variant::kRanks>>(call); } \
  ANYCCL_ENTRY(anyccl_staged_##suffix) { exchange_through<Variant, StagedLink<Variant::kRanks>>(call); }  \
  ANYCCL_ENTRY(anyccl_symmetric_##suffix) { exchange_in_place<Variant>(call); }

#define ANYCCL_FAST_KERNELS(ranks)             \
  ANYCCL_COLLECTIVES(fast##ranks, Fast<ranks>) \
  ANYCCL_ENTRY(anyccl_fused_fast##ranks) { all_reduce_and_normalise<ranks>(call); }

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
ANYCCL_ENTRY(anyccl_rows_norm) { normalise_rows(call.norm, call.out, call.dtype); }
#endif
// NOLINTEND(bugprone-macro-parentheses, performance-unnecessary-value-param)
