#include "runtime/backends/shm/tuning.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/environment.hpp"
#include "runtime/core/overrides.hpp"

namespace anyccl::runtime::shm {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

constexpr std::array<std::pair<std::string_view, size_t Tuning::*>, 9> kSettings = {{
    {"piece", &Tuning::piece},
    {"direct_piece", &Tuning::zero_copy_piece},
    {"sliced_from", &Tuning::sliced_from},
    {"direct_from", &Tuning::zero_copy_from},
    {"single_copy_from", &Tuning::single_copy_from},
    {"single_copy_to", &Tuning::single_copy_to},
    {"single_copy_send_from", &Tuning::single_copy_send_from},
    {"streaming_from", &Tuning::streaming_from},
    {"one_way_streaming_from", &Tuning::one_way_streaming_from},
}};

// Between AMD's core complexes, data reaches a reader sooner through memory than from the writer's cache, and the pair
// buffers are faster than the kernel's copy.
bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace

Tuning tuning_for(size_t ranks, bool oversubscribed, const std::string& overrides) {
  // These defaults come from measurements, whose method is in docs/performance.md. Oversubscribed ranks pay a context
  // switch for each round, so they take fewer and larger rounds.
  Tuning tuning{
      .piece = oversubscribed || ranks > 2 ? 256 * kKiB : 128 * kKiB,
      .zero_copy_piece = 4 * kMiB,
      .sliced_from = oversubscribed ? 16 * kKiB : 2 * kKiB,
      .zero_copy_from = oversubscribed ? 32 * kKiB : 4 * kKiB,
      .single_copy_from = is_amd() || oversubscribed ? kNever : 32 * kKiB,
      .single_copy_to = 2 * kMiB,
      .single_copy_send_from = 32 * kKiB,
      .streaming_from = 8 * kMiB,
      .one_way_streaming_from = is_amd() ? 64 * kKiB : kNever,
  };
  apply_overrides("ANYCCL_SHM_TUNING", overrides, kSettings, tuning);
  tuning.piece =
      std::clamp(tuning.piece, ranks * kCacheLine, ranks == 2 ? kSlotBytes / 2 : kSlotBytes) / kCacheLine * kCacheLine;
  tuning.zero_copy_piece = std::clamp(tuning.zero_copy_piece, kCacheLine, 64 * kMiB) / kCacheLine * kCacheLine;
  tuning.zero_copy_from = std::max<size_t>(tuning.zero_copy_from, 1);
  return tuning;
}

std::string tuning_overrides() {
  std::string overrides = base::environment("ANYCCL_SHM_TUNING").value_or("");
  const std::string single_copy = base::environment("ANYCCL_SINGLE_COPY").value_or("1");
  if (single_copy != "0" && single_copy != "1") {
    fail(ANYCCL_INVALID_ARGUMENT, "ANYCCL_SINGLE_COPY is '", single_copy, "'; expected 0 or 1");
  }
  if (single_copy == "0") overrides += ",single_copy_from=never,single_copy_send_from=never";
  tuning_for(1, false, overrides);
  return overrides;
}

bool slices(const Tuning& tuning, const Call& call, size_t ranks) {
  // With two ranks, slicing would move just as many bytes between them and take one more round.
  return (call.kind == ANYCCL_ALL_REDUCE || call.kind == ANYCCL_REDUCE) && ranks > 2 &&
         call.bytes() >= tuning.sliced_from;
}

bool copies_through_kernel(const Tuning& tuning, const Call& call, size_t part_bytes) {
  if (call.kind == ANYCCL_SEND) return part_bytes >= tuning.single_copy_send_from;
  // The kernel cannot add while it copies, and a broadcast's root would stand idle.
  if (traits(call.kind).reduces || call.kind == ANYCCL_BROADCAST) return false;
  return part_bytes >= tuning.single_copy_from && part_bytes <= tuning.single_copy_to;
}

}  // namespace anyccl::runtime::shm
