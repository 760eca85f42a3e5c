#include "runtime/backends/shm/tuning.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/environment.hpp"
#include "runtime/core/overrides.hpp"

namespace anyccl::runtime::shm {
namespace {

constexpr std::array<Setting, 11> kSettings = {{
    {"piece", &Tuning::piece},
    {"direct_piece", &Tuning::zero_copy_piece},
    {"sliced_from", &Tuning::sliced_from},
    {"direct_from", &Tuning::zero_copy_from},
    {"single_copy_from", &Tuning::single_copy_from},
    {"single_copy_to", &Tuning::single_copy_to},
    {"single_copy_send_from", &Tuning::single_copy_send_from},
    {"streaming_from", &Tuning::streaming_from},
    {"one_way_streaming_from", &Tuning::one_way_streaming_from},
    {"string_copy_from", &Tuning::string_copy_from},
    {"threads_from", &Tuning::threads_from},
}};

// On Zen 1 to 4, `rep movsb` is up to ten times slower than a loop when a page-aligned buffer and one from malloc lie
// at their usual distance. Their data also reaches another core complex sooner through memory than from the writer's
// cache.
bool is_zen_before_5() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

// A core with this much cache of its own lies in a mesh, where it reads the shared cache little faster than memory, and
// other cores' caches more slowly still. Asking takes many `cpuid` instructions, which are slow in a virtual machine.
bool has_large_private_cache() {
  static const bool large = sysconf(_SC_LEVEL2_CACHE_SIZE) >= static_cast<long>(2 * kMiB);
  return large;
}

}  // namespace

std::span<const Setting> settings() { return kSettings; }

Tuning default_tuning(size_t ranks, bool oversubscribed) {
  // These defaults come from measurements, whose method is in docs/performance.md. Oversubscribed ranks pay a context
  // switch for each round, so they take fewer and larger rounds. Two ranks move just as many bytes between them with
  // slices as without, and only save half of the arithmetic. The kernel's copy wins only where a program sends
  // unchanged data again, which then still lies in the reader's cache.
  const size_t sliced_from = oversubscribed ? 16 * kKiB : 2 * kKiB;
  return {
      .piece = oversubscribed || ranks > 2 ? 256 * kKiB : 128 * kKiB,
      .zero_copy_piece = 4 * kMiB,
      .sliced_from = ranks > 2 ? sliced_from : 768 * kKiB,
      .zero_copy_from = oversubscribed ? 32 * kKiB : 4 * kKiB,
      .single_copy_from = kNever,
      .single_copy_to = 2 * kMiB,
      .single_copy_send_from = 32 * kKiB,
      .streaming_from = has_large_private_cache() ? 2 * kMiB : 6 * kMiB,
      .one_way_streaming_from = is_zen_before_5() ? 64 * kKiB : kNever,
      .string_copy_from = is_zen_before_5() ? kNever : 1 * kKiB,
      .threads_from = ranks > 2 ? 48 * kKiB : 24 * kKiB,
  };
}

Tuning with_changes(Tuning tuning, size_t ranks, const std::string& changes, const char* source) {
  apply_overrides(source, changes, kSettings, tuning);
  tuning.piece = base::round_down(std::clamp(tuning.piece, ranks * kCacheLine, largest_piece(ranks)), kCacheLine);
  tuning.zero_copy_piece = base::round_down(std::clamp(tuning.zero_copy_piece, kCacheLine, 64 * kMiB), kCacheLine);
  tuning.zero_copy_from = std::max<size_t>(tuning.zero_copy_from, 1);
  return tuning;
}

std::string tuning_overrides() {
  std::string overrides = base::environment(kTuningVariable).value_or("");
  const std::string single_copy = base::environment("ANYCCL_SINGLE_COPY").value_or("1");
  if (single_copy != "0" && single_copy != "1") {
    fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_SINGLE_COPY is '", single_copy, "'; expected 0 or 1");
  }
  if (single_copy == "0") overrides += ",single_copy_from=never,single_copy_send_from=never";
  with_changes({}, 1, overrides, kTuningVariable);
  return overrides;
}

bool slices(const Tuning& tuning, const Call& call, size_t ranks) {
  const bool can_slice = call.kind == ANYCCL_ALL_REDUCE ? ranks > 1 : call.kind == ANYCCL_REDUCE && ranks > 2;
  return can_slice && call.bytes() >= tuning.sliced_from;
}

bool copies_through_kernel(const Tuning& tuning, const Call& call, size_t part_bytes) {
  if (call.kind == ANYCCL_SEND) return part_bytes >= tuning.single_copy_send_from;
  // The kernel cannot add while it copies. A part that all peers read is staged only once, whereas the kernel would pin
  // its pages for each reader, and the readers would contend for them.
  const CollectiveTraits& kind = traits(call.kind);
  const bool has_one_reader = kind.in.per_rank || call.kind == ANYCCL_GATHER;
  if (kind.reduces || !has_one_reader) return false;
  return part_bytes >= tuning.single_copy_from && part_bytes <= tuning.single_copy_to;
}

}  // namespace anyccl::runtime::shm
