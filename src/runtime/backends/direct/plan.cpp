#include "runtime/backends/direct/plan.hpp"

#include "anyccl/device/copy.hpp"
#include "base/align.hpp"
#include "device/direct/arguments.hpp"
#include "runtime/core/overrides.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime::direct {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kPack = device::kPackBytes;
constexpr size_t kWarp = 32;
constexpr size_t kMostStreams = 127;
// Kernels count the bytes of a range in 32 bits.
constexpr size_t kLargestChunk = 64 * kMiB;

constexpr std::array<std::pair<std::string_view, size_t Tuning::*>, 11> kSettings = {{
    {"blocks", &Tuning::blocks},
    {"block_bytes", &Tuning::block_bytes},
    {"one_shot_to", &Tuning::one_shot_to},
    {"packets_to", &Tuning::ll_to},
    {"symmetric_from", &Tuning::symmetric_from},
    {"fused_rows", &Tuning::fused_rows},
    {"overlap", &Tuning::overlap},
    {"box", &Tuning::ll_buffer},
    {"staging", &Tuning::staging},
    {"streams", &Tuning::streams},
    {"first_epoch", &Tuning::first_epoch},
}};

// The LL protocol sends a byte of flag with each byte of data, so it needs twice the room.
bool fits_ll_buffer(const Tuning& tuning, const KernelPlan& plan, size_t ranks) {
  const size_t phases = plan.reduces && plan.gathers ? 2 : 1;
  return plan.packs <= tuning.ll_buffer / (phases * ranks * 2 * kPack);
}

KernelPlan slices_of(const Call& call, size_t ranks, bool one_shot) {
  KernelPlan plan = {};
  plan.reduces = traits(call.kind).reduces;
  plan.gathers = call.kind != ANYCCL_REDUCE_SCATTER && !one_shot;
  plan.extent = larger_buffer(call, ranks);
  const bool cuts_the_buffer = plan.reduces && plan.gathers;
  plan.slice_bytes = cuts_the_buffer ? base::round_up(base::divide_up(call.bytes(), ranks), kPack) : call.bytes();
  plan.stride = one_shot ? 0 : plan.slice_bytes;
  // A barrier exchanges a single pack that carries no data.
  plan.packs = std::max<size_t>(base::divide_up(plan.slice_bytes, kPack), 1);
  return plan;
}

}  // namespace

size_t Tuning::stage_packs(size_t ranks) const { return std::max<size_t>(staging / (blocks * 2 * ranks * kPack), 1); }

Tuning tuning_for(size_t ranks, size_t resident_blocks, const std::string& overrides) {
  // These defaults come from measurements, whose method is in docs/performance.md.
  const auto by_ranks = [&](size_t two, size_t four, size_t eight) {
    return ranks <= 2 ? two : ranks <= 4 ? four : eight;
  };
  Tuning tuning{.blocks = 32,
                .block_bytes = 1 * kKiB,
                .one_shot_to = by_ranks(1024, 256, 64) * kKiB,
                .ll_to = 1 * kMiB,
                .symmetric_from = by_ranks(1024, 256, 64) * kKiB,
                .fused_rows = 2,
                .overlap = 1,
                .ll_buffer = 4 * kMiB,
                .staging = 16 * kMiB,
                .streams = 3,
                .first_epoch = 1};
  apply_overrides("ANYCCL_DIRECT_TUNING", overrides, kSettings, tuning);
  tuning.blocks = std::clamp<size_t>(std::min(tuning.blocks, resident_blocks), 1, device::direct::kMostBlocks);
  tuning.block_bytes = std::clamp(tuning.block_bytes, kPack, kLargestChunk);
  tuning.fused_rows = std::min<size_t>(tuning.fused_rows, UINT32_MAX);
  tuning.ll_buffer = base::round_up(std::clamp(tuning.ll_buffer, 1 * kKiB, 256 * kMiB), 256);
  tuning.staging = std::min(tuning.staging, 1024 * kMiB);
  tuning.streams = std::min<size_t>(tuning.streams, kMostStreams);
  // The LL buffers start as zeros, which must not look like the flags of one of the first calls.
  tuning.first_epoch = std::clamp<size_t>(tuning.first_epoch, 1, UINT32_MAX - 8);
  return tuning;
}

bool supports(anyccl_collective kind) {
  return kind == ANYCCL_ALL_REDUCE || kind == ANYCCL_REDUCE || kind == ANYCCL_REDUCE_SCATTER ||
         kind == ANYCCL_ALL_GATHER || kind == ANYCCL_BARRIER;
}

bool could_be_symmetric(const Tuning& tuning, const Call& call, size_t ranks) {
  return call.kind != ANYCCL_REDUCE && call.count != 0 && larger_buffer(call, ranks) >= tuning.symmetric_from;
}

KernelPlan plan_for(const Tuning& tuning, const Call& call, size_t ranks, bool symmetric) {
  const size_t bytes = larger_buffer(call, ranks);
  const bool wants_ll = !symmetric && bytes <= tuning.ll_to;
  const bool has_one_shot = call.kind == ANYCCL_ALL_REDUCE || call.kind == ANYCCL_REDUCE;
  KernelPlan plan = slices_of(call, ranks, wants_ll && has_one_shot && bytes <= tuning.one_shot_to);
  if (!fits_ll_buffer(tuning, plan, ranks)) plan = slices_of(call, ranks, false);
  plan.algorithm = symmetric ? Algorithm::symmetric : Algorithm::staged;
  if (wants_ll && fits_ll_buffer(tuning, plan, ranks)) plan.algorithm = Algorithm::ll;

  const size_t even_share = base::round_up(base::divide_up(plan.packs, tuning.blocks), kWarp);
  const size_t largest = plan.algorithm == Algorithm::staged ? tuning.stage_packs(ranks) : kLargestChunk;
  plan.chunk = std::min(std::max(even_share, tuning.block_bytes / kPack), largest);
  plan.blocks = std::min(base::divide_up(plan.packs, plan.chunk), tuning.blocks);
  return plan;
}

bool is_fast(const KernelPlan& plan, const Call& call) {
  const bool common_type = call.dtype == ANYCCL_F32 || call.dtype == ANYCCL_BF16 || call.dtype == ANYCCL_F16;
  const bool common_op = call.op == ANYCCL_SUM || call.op == ANYCCL_AVG;
  return (!plan.reduces || (common_type && common_op)) && call.bytes() % kPack == 0 &&
         device::is_aligned(call.in, kPack) && device::is_aligned(call.out, kPack);
}

bool is_one_shot(const KernelPlan& plan, const Call& call) {
  return call.kind == ANYCCL_ALL_REDUCE && !plan.gathers && is_fast(plan, call);
}

bool is_fusable(const Tuning& tuning, const KernelPlan& plan, const Call& call) {
  return plan.algorithm == Algorithm::ll && is_fast(plan, call) && has_whole_packs(call) &&
         call.norm->rows <= tuning.fused_rows * tuning.blocks;
}

}  // namespace anyccl::runtime::direct
