// The settings of the `direct` back end. docs/direct.md describes each.
#pragma once

#include <string>

namespace anyccl::runtime::direct {

// All ranks have the same. The thresholds are in bytes, and are compared with the larger of a call's two buffers.
struct Tuning {
  // These choose how a call runs, and may change between calls.
  size_t blocks;             // A call uses at most this many blocks.
  size_t most_blocks;        // This limits `blocks`, whoever has chosen that.
  size_t block_bytes;        // Each block gets at least this much of a slice.
  size_t round_bytes;        // In a call of several rounds, a block moves at most this much in each.
  size_t one_shot_to;        // Up to this size an all-reduce or a broadcast takes one hop.
  size_t ll_to;              // Up to this size calls use the LL protocol, and above it they are staged.
  size_t symmetric_from;     // From this size on, buffers in a symmetric heap are used in place.
  size_t fused_rows;         // The fused norm uses the LL protocol up to this many rows for each block.
  size_t fused_one_shot_to;  // Up to this size the fused norm takes one hop.
  size_t overlap;            // 0 turns off PDL, so that no kernel starts before the one before it has ended.

  // These are fixed once the workspace exists.
  size_t ll_buffer;         // The size of each of a channel's two LL buffers.
  size_t staging;           // The size of a channel's staging areas.
  size_t streams;           // The number of channels for captured calls.
  size_t order_graphs;      // 0 leaves it to the program not to replay two graphs of one channel at once.
  size_t first_epoch;       // The epoch of the first call. Tests set it to reach the wrap-around.
  size_t workspace_blocks;  // The number of blocks for which the workspace has room.
  size_t resident_blocks;   // How many blocks each rank can run at once.

  bool operator==(const Tuning&) const = default;

  // The size of one staging area, which has room for at least one pack for each hop and rank.
  size_t area_packs(size_t ranks) const;
  // Returns this tuning with other choices for calls. Whatever `settings` does not name gets its default.
  Tuning with_thresholds(size_t ranks, const std::string& settings) const;
};

// `settings` has the form of ANYCCL_DIRECT_TUNING. It throws if they are not valid.
Tuning tuning_for(size_t ranks, size_t resident_blocks, const std::string& settings);

// Returns ANYCCL_DIRECT_TUNING, and throws if it is not valid.
std::string tuning_overrides();

}  // namespace anyccl::runtime::direct
