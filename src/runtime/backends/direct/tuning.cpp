#include "runtime/backends/direct/tuning.hpp"

#include <algorithm>
#include <array>

#include "anyccl/device/platform.hpp"
#include "base/align.hpp"
#include "base/environment.hpp"
#include "device/direct/message_arguments.hpp"
#include "runtime/core/overrides.hpp"

namespace anyccl::runtime::direct {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kMostStreams = 127;

constexpr std::array<std::pair<std::string_view, size_t Tuning::*>, 15> kSettings = {{
    {"blocks", &Tuning::blocks},
    {"most_blocks", &Tuning::most_blocks},
    {"block_bytes", &Tuning::block_bytes},
    {"round_bytes", &Tuning::round_bytes},
    {"one_shot_to", &Tuning::one_shot_to},
    {"packets_to", &Tuning::ll_to},
    {"symmetric_from", &Tuning::symmetric_from},
    {"fused_rows", &Tuning::fused_rows},
    {"fused_one_shot_to", &Tuning::fused_one_shot_to},
    {"overlap", &Tuning::overlap},
    {"box", &Tuning::ll_buffer},
    {"staging", &Tuning::staging},
    {"streams", &Tuning::streams},
    {"order_graphs", &Tuning::order_graphs},
    {"first_epoch", &Tuning::first_epoch},
}};

}  // namespace

size_t Tuning::area_packs(size_t ranks) const {
  return std::max(staging / (workspace_blocks * device::direct::kStagingAreas * device::kPackBytes) / 32 * 32,
                  2 * ranks);
}

Tuning Tuning::with_thresholds(size_t ranks, const std::string& settings) const {
  Tuning changed = tuning_for(ranks, resident_blocks, settings);
  changed.blocks = std::min(changed.blocks, workspace_blocks);
  for (const auto fixed : {&Tuning::ll_buffer, &Tuning::staging, &Tuning::streams, &Tuning::order_graphs,
                           &Tuning::first_epoch, &Tuning::workspace_blocks}) {
    changed.*fixed = this->*fixed;
  }
  return changed;
}

Tuning tuning_for(size_t ranks, size_t resident_blocks, const std::string& settings) {
  // These defaults come from measurements, whose method is in docs/performance.md.
  const auto by_ranks = [&](size_t two, size_t four, size_t eight) {
    return ranks <= 2 ? two : ranks <= 4 ? four : eight;
  };
  Tuning tuning{.blocks = 32,
                .most_blocks = kNever,
                .block_bytes = 1 * kKiB,
                .round_bytes = by_ranks(kNever, 64 * kKiB, 64 * kKiB),
                .one_shot_to = by_ranks(1024, 256, 64) * kKiB,
                .ll_to = 1 * kMiB,
                .symmetric_from = by_ranks(1024, 256, 64) * kKiB,
                .fused_rows = 2,
                .fused_one_shot_to = by_ranks(kNever, 256 * kKiB, 32 * kKiB),
                .overlap = 1,
                .ll_buffer = 4 * kMiB,
                .staging = 24 * kMiB,
                .streams = 3,
                .order_graphs = 1,
                .first_epoch = 1,
                .workspace_blocks = 0,
                .resident_blocks = resident_blocks};
  apply_overrides("ANYCCL_DIRECT_TUNING", settings, kSettings, tuning);
  tuning.blocks = std::clamp<size_t>(std::min({tuning.blocks, tuning.most_blocks, resident_blocks}), 1,
                                     device::direct::kMostBlocks);
  tuning.workspace_blocks = tuning.blocks;
  tuning.block_bytes = std::clamp<size_t>(tuning.block_bytes, device::kPackBytes, 64 * kMiB);
  tuning.fused_rows = std::min<size_t>(tuning.fused_rows, UINT32_MAX);
  tuning.ll_buffer = base::round_up(std::clamp(tuning.ll_buffer, 1 * kKiB, 256 * kMiB), kKiB);
  tuning.staging = std::min(tuning.staging, 1024 * kMiB);
  tuning.streams = std::clamp<size_t>(tuning.streams, 1, kMostStreams);
  // The LL buffers start as zeros, which the kernels must have time to replace before the epoch wraps to 0.
  tuning.first_epoch = std::clamp<size_t>(tuning.first_epoch, 1, UINT32_MAX - device::direct::kLlSlots);
  return tuning;
}

std::string tuning_overrides() {
  std::string overrides = base::environment("ANYCCL_DIRECT_TUNING").value_or("");
  tuning_for(1, 1, overrides);
  return overrides;
}

}  // namespace anyccl::runtime::direct
