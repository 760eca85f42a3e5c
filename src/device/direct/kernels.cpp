// The kernels' entry points. The driver compiles a whole module when it loads it, so the kernels are split into five
// modules, of which a communicator loads only three. ANYCCL_MODULE_<NAME> selects the module to compile, and
// ANYCCL_MODULE_ALL selects all of them for a build as plain C++.
#define ANYCCL_FLAT_GRID
#include "device/direct/fused.hpp"

using namespace anyccl::device;
using namespace anyccl::device::direct;

namespace {

template <void (*Collective)(const Arguments&)>
ANYCCL_DEVICE void run(const Arguments& call) {
  // From sm_90 on, programmatic dependent launch (PDL) starts a kernel while the previous one still runs, which hides
  // most of a microsecond. The kernel waits here until the previous one has finished, before it touches any memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (call.uses_pdl != 0) asm volatile("griddepcontrol.launch_dependents;");
#endif
  // Two graphs that share a channel must not be replayed at once, and the host cannot see whether they are. So each
  // kernel marks the channel as busy. It looks at the old mark only at its end, so as not to wait for the atomic. The
  // check still costs the smallest calls a quarter of a microsecond.
  const bool is_first_thread = block_index() == 0 && thread_index() == 0;
  const uint32_t was_busy = is_first_thread ? exchange(&call.own->busy, 1U) : 0;
  Collective(call);
  if (was_busy != 0) report(call.watch, Problem::concurrent_calls, kAnyRank, 0);
  if (is_first_thread) store_relaxed(&call.own->busy, 0U);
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
#define ANYCCL_COLLECTIVES(suffix, Variant)                                                                   \
  ANYCCL_ENTRY(anyccl_ll_##suffix) { run<exchange_through<Variant, LlLink<Variant::kRanks>>>(call); }         \
  ANYCCL_ENTRY(anyccl_staged_##suffix) { run<exchange_through<Variant, StagedLink<Variant::kRanks>>>(call); } \
  ANYCCL_ENTRY(anyccl_symmetric_##suffix) { run<exchange_zero_copy<Variant>>(call); }

#define ANYCCL_FAST_KERNELS(ranks)                                                                   \
  ANYCCL_COLLECTIVES(fast##ranks, Fast<ranks>)                                                       \
  ANYCCL_ENTRY(anyccl_one_shot_float32_fast##ranks) { run<one_shot<ranks, Float32Format>>(call); }   \
  ANYCCL_ENTRY(anyccl_one_shot_bfloat16_fast##ranks) { run<one_shot<ranks, BFloat16Format>>(call); } \
  ANYCCL_ENTRY(anyccl_one_shot_float16_fast##ranks) { run<one_shot<ranks, Float16Format>>(call); }   \
  ANYCCL_ENTRY(anyccl_fused_fast##ranks) { run<all_reduce_and_normalise<ranks>>(call); }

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
