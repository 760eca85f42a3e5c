// Decides which kernel runs a call, and on how many blocks. All ranks come to the same plan.
#pragma once

#include <string>

#include "runtime/core/call.hpp"

namespace anyccl::runtime::direct {

// The thresholds are in bytes, and are compared with the larger of a call's two buffers.
struct Tuning {
  size_t blocks;          // A call uses at most this many blocks.
  size_t block_bytes;     // Each block gets at least this much of a slice.
  size_t one_shot_to;     // Up to this size an all-reduce sends everything to every rank, in one hop.
  size_t ll_to;           // Up to this size calls use the LL protocol, and above it they are staged.
  size_t symmetric_from;  // From this size on, buffers in a symmetric heap are used in place.
  size_t fused_rows;      // The norm is fused if there are at most this many rows for each block.
  size_t overlap;         // 0 turns off PDL, so that no kernel starts before the one before it has ended.
  size_t ll_buffer;       // The size of each of a channel's two LL buffers.
  size_t staging;         // The size of a channel's staging area.
  size_t streams;         // How many streams may capture calls.
  size_t first_epoch;     // The epoch of the first call. Tests set it to reach the wrap-around.

  bool operator==(const Tuning&) const = default;
  size_t stage_packs(size_t ranks) const;
};

// `resident_blocks` is how many blocks each rank can run at once. `overrides` is the text of ANYCCL_DIRECT_TUNING.
Tuning tuning_for(size_t ranks, size_t resident_blocks, const std::string& overrides);

bool supports(anyccl_collective kind);

enum class Algorithm { ll, staged, symmetric };

// device::direct::Arguments explains these fields.
struct KernelPlan {
  Algorithm algorithm;
  bool reduces;
  bool gathers;
  size_t slice_bytes;
  size_t stride;
  size_t extent;
  size_t packs;
  size_t chunk;
  size_t blocks;
};

// Whether the plan would be another one if the call's buffers lay in a symmetric heap.
bool could_be_symmetric(const Tuning& tuning, const Call& call, size_t ranks);
KernelPlan plan_for(const Tuning& tuning, const Call& call, size_t ranks, bool symmetric);

// These say whether this rank can run the plan with a faster kernel than the general one: with those for common types
// and aligned buffers, with the one for the smallest all-reduces, and with the one that fuses the norm.
bool is_fast(const KernelPlan& plan, const Call& call);
bool is_one_shot(const KernelPlan& plan, const Call& call);
bool is_fusable(const Tuning& tuning, const KernelPlan& plan, const Call& call);

}  // namespace anyccl::runtime::direct
