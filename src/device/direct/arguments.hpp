// What the host passes to the `direct` back end's kernels, and how their workspace is laid out.
#pragma once

#include "anyccl/anyccl.h"
#include "anyccl/device/context.hpp"

namespace anyccl::device::direct {

inline constexpr int kMostRanks = 8;
inline constexpr unsigned kMostBlocks = 256;
inline constexpr unsigned kThreads = 512;

// The start of a channel: the workspace of calls that follow one another. Two boxes for packets come next, and then the
// staging area. Kernels advance all counters themselves, so that a graph can replay them.
struct alignas(256) Channel {
  uint64_t arrivals[kMostBlocks][16];  // [block][rank], a cache line for each block.
  uint64_t rounds[kMostBlocks];        // The barriers that each block has passed.
  uint32_t epochs[kMostBlocks];        // The calls by packets so far; each block reads a copy of its own.
  uint32_t failed;
  uint32_t busy;
};

struct Norm {
  char* residual;
  const char* weight;
  uint64_t rows;
  uint64_t columns;
  float epsilon;
};

// A collective as slices, one for each rank. If it `reduces`, rank r gets slice r of every input and folds them. If it
// `gathers`, what rank r then has goes to slice r of every output. With a stride of 0 all slices are the whole buffer.
struct Arguments {
  const char* in;
  char* out;  // Null: this rank wants no result.
  uint64_t slice_bytes;
  uint64_t stride;
  uint64_t extent;  // No slice reaches past this.
  uint64_t packs;   // Of a whole slice.
  uint32_t chunk;   // How many of those a block takes at a time.
  int32_t rank;
  int32_t size;
  anyccl_dtype dtype;
  anyccl_op op;
  uint32_t reduces;
  uint32_t gathers;
  uint32_t uses_pdl;  // The next kernel may start, up to its own wait, while this one runs.

  uint32_t first_epoch;
  uint32_t ll_buffer_bytes;
  uint32_t stage_packs;  // The room for one block, sender and round.
  Watch* watch;
  Channel* own;
  Channel* channels[kMostRanks];

  // For symmetric buffers: each rank's own.
  const char* inputs[kMostRanks];
  char* outputs[kMostRanks];

  Norm norm;
};

}  // namespace anyccl::device::direct
