// Which kernel runs a call, and on how many blocks. All ranks come to the same plan.
#pragma once

#include <string>

#include "runtime/comm/call.hpp"

namespace anyccl::runtime::direct {

// Sizes are of the larger of a call's two buffers.
struct Tuning {
  size_t blocks;          // At most.
  size_t block_bytes;     // The least of each slice that is worth a block.
  size_t one_shot_to;     // An all-reduce up to this sends everything to everybody, in one hop.
  size_t packets_to;      // Flag in data up to this, and staging above.
  size_t symmetric_from;  // Symmetric buffers are used in place from this on.
  size_t fused_rows;      // The norm is fused up to this many rows for each block.
  size_t overlap;         // 0: no kernel starts before the one before it has ended.
  size_t box;             // Each of a channel's two boxes for packets.
  size_t staging;         // Of a channel.
  size_t streams;         // How many streams may capture calls.
  size_t first_epoch;     // For tests of the wrap-around.

  bool operator==(const Tuning&) const = default;
  size_t stage_packs(size_t ranks) const;
};

// `room` is how many blocks each rank can keep resident. `overrides` is as in ANYCCL_DIRECT_TUNING.
Tuning tuning_for(size_t ranks, size_t room, const std::string& overrides);

bool supports(anyccl_collective kind);

enum class Algorithm { packets, staged, symmetric };

// As device::direct::Arguments describes it.
struct Plan {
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

// Whether the plan would depend on the buffers being symmetric.
bool could_be_symmetric(const Tuning& tuning, const Call& call, size_t ranks);
Plan plan_for(const Tuning& tuning, const Call& call, size_t ranks, bool symmetric);

// Whether this rank can run the plan with the fast kernels; with the tiny one; and with the one that fuses the norm.
bool is_fast(const Plan& plan, const Call& call);
bool is_one_shot(const Plan& plan, const Call& call);
bool is_fusable(const Tuning& tuning, const Plan& plan, const Call& call);

}  // namespace anyccl::runtime::direct
