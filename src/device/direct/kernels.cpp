// The kernels' entry points. The driver compiles a whole module when it loads it, so the kernels are split into
// modules, and a communicator loads only one of those that are built for a number of ranks. ANYCCL_MODULE_<NAME>
// selects the module to compile, and ANYCCL_MODULE_ALL selects all of them for a build as plain C++.
#define ANYCCL_FLAT_GRID
#include "device/direct/fused.hpp"
#include "device/direct/messages.hpp"

using namespace anyccl::device;
using namespace anyccl::device::direct;

namespace {

// From sm_90 on, programmatic dependent launch (PDL) starts a kernel while the previous one still runs, which hides
// most of a microsecond. A kernel waits here until the previous one has finished, before it touches any memory.
[[maybe_unused]] ANYCCL_DEVICE void await_previous_kernel([[maybe_unused]] uint32_t uses_pdl) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (uses_pdl != 0) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <void (*Collective)(const Arguments&)>
ANYCCL_DEVICE void run(const Arguments& call) {
  await_previous_kernel(call.uses_pdl);
  // If the host does not put graphs in order, it cannot see whether two that share a channel are replayed at once. So
  // the kernel marks the channel as busy. It looks at the old mark only at its end, so as not to wait for the atomic.
  const bool marks = call.detects_overlap != 0 && block_index() == 0 && thread_index() == 0;
  const uint32_t was_busy = marks ? exchange(&call.channel->busy, 1U) : 0;
  Collective(call);
  if (was_busy != 0) report(call.watch, Problem::concurrent_calls, kAnyRank, 0);
  if (marks) store_relaxed(&call.channel->busy, 0U);
}

// Rows that are not aligned are rare, so one slower kernel serves all types and numbers of ranks.
template <bool OverLl>
ANYCCL_DEVICE void fuse_unaligned(const Arguments& call) {
  with_common_format(call.dtype, [&](auto format) ANYCCL_INLINED {
    using Kernel = Fused<kMostRanks, decltype(format), Unaligned, false, 1>;
    OverLl ? Kernel::over_ll(call) : Kernel::staged(call);
  });
}

}  // namespace

#if defined(ANYCCL_ON_HOST)
#define ANYCCL_ENTRY extern "C" __attribute__((visibility("default"))) void
#elif defined(__HIP__)
#define ANYCCL_ENTRY extern "C" ANYCCL_KERNEL __attribute__((amdgpu_flat_work_group_size(1, kThreads))) void
#else
#define ANYCCL_ENTRY extern "C" ANYCCL_KERNEL __attribute__((launch_bounds(kThreads, 1))) void
#endif

// A kernel's name is anyccl_<kernel>_<variant>_<module>. runtime/backends/direct/kernels.cpp looks them up.
// NOLINTBEGIN(bugprone-macro-parentheses, performance-unnecessary-value-param)
#define ANYCCL_COLLECTIVE(name, ...) \
  ANYCCL_ENTRY anyccl_##name(const Arguments call) { run<__VA_ARGS__>(call); }

#define ANYCCL_KERNELS_FOR_VARIANT(ranks, variant, Access, Reduction)                               \
  ANYCCL_COLLECTIVE(ll_combine_##variant##_ranks##ranks, combine_over_ll<ranks, Access, Reduction>) \
  ANYCCL_COLLECTIVE(staged_##variant##_ranks##ranks, run_staged<ranks, Access, Reduction>)          \
  ANYCCL_COLLECTIVE(zero_copy_##variant##_ranks##ranks, run_zero_copy<ranks, Access, Reduction>)

#define ANYCCL_KERNELS_FOR_FORMAT(ranks, variant, Format)                                               \
  ANYCCL_COLLECTIVE(ll_combine_##variant##_ranks##ranks, sum_over_ll<ranks, Format>)                    \
  ANYCCL_COLLECTIVE(ll_fused_##variant##_ranks##ranks, Fused<ranks, Format, Aligned, true, 1>::over_ll) \
  ANYCCL_COLLECTIVE(staged_fused_##variant##_ranks##ranks, Fused<ranks, Format, Aligned, true, 4>::staged)

#define ANYCCL_KERNELS_FOR_RANKS(ranks)                                             \
  ANYCCL_COLLECTIVE(ll_move_aligned_ranks##ranks, move_over_ll<ranks, Aligned>)     \
  ANYCCL_COLLECTIVE(ll_move_unaligned_ranks##ranks, move_over_ll<ranks, Unaligned>) \
  ANYCCL_KERNELS_FOR_VARIANT(ranks, aligned, Aligned, CommonSum)                    \
  ANYCCL_KERNELS_FOR_VARIANT(ranks, unaligned, Unaligned, CommonSum)                \
  ANYCCL_KERNELS_FOR_VARIANT(ranks, any, Unaligned, AnyReduction)                   \
  ANYCCL_KERNELS_FOR_FORMAT(ranks, float32, Float32Format)                          \
  ANYCCL_KERNELS_FOR_FORMAT(ranks, bfloat16, BFloat16Format)                        \
  ANYCCL_KERNELS_FOR_FORMAT(ranks, float16, Float16Format)

#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_RANKS2)
ANYCCL_KERNELS_FOR_RANKS(2)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_RANKS4)
ANYCCL_KERNELS_FOR_RANKS(4)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_RANKS8)
ANYCCL_KERNELS_FOR_RANKS(8)
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_COMMON)
ANYCCL_COLLECTIVE(ll_fused_unaligned_common, fuse_unaligned<true>)
ANYCCL_COLLECTIVE(staged_fused_unaligned_common, fuse_unaligned<false>)
ANYCCL_ENTRY anyccl_messages_common(const MessageArguments call) {
  await_previous_kernel(call.uses_pdl);
  MessageKernel<true>(call).run();
}
ANYCCL_ENTRY anyccl_ll_messages_common(const MessageArguments call) {
  await_previous_kernel(call.uses_pdl);
  MessageKernel<false>(call).run();
}
#endif
#if defined(ANYCCL_MODULE_ALL) || defined(ANYCCL_MODULE_NORM)
ANYCCL_ENTRY anyccl_unaligned_norm(const Arguments call) {
  normalise_rows<false>(call.norm, call.own_source.data, call.dtype);
}
ANYCCL_ENTRY anyccl_aligned_norm(const Arguments call) {
  normalise_rows<true>(call.norm, call.own_source.data, call.dtype);
}
#endif
// NOLINTEND(bugprone-macro-parentheses, performance-unnecessary-value-param)
