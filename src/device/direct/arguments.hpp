// What the host passes to the `direct` back end's kernels, and how their workspace is laid out.
#pragma once

#include "anyccl/anyccl.h"
#include "anyccl/device/context.hpp"

namespace anyccl::device::direct {

inline constexpr int kMostRanks = 8;
inline constexpr unsigned kMostBlocks = 256;
inline constexpr unsigned kThreads = 512;

// A channel is the workspace of a series of calls that run one after another, and each rank has its own copy. This
// struct is its header, which is followed by the two LL buffers and then by the staging area (see links.hpp). The
// kernels advance all counters themselves, so that a graph can replay them with unchanged arguments.
struct alignas(256) Channel {
  // [block][rank]: the last round that the rank has reached. Each block has its own cache line.
  uint64_t arrivals[kMostBlocks][16];
  uint64_t rounds[kMostBlocks];  // The number of barriers that each block has passed.
  uint32_t epochs[kMostBlocks];  // The number of LL calls so far. Each block reads a copy of its own.
  // `failed` is set once a wait has given up (see all_in_block), and `busy` while a kernel uses the channel.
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

// Every collective is described as one slice for each rank, and up to two phases. If it `reduces`, rank r gets slice r
// of every rank's input and reduces them. If it `gathers`, what rank r then holds goes to slice r of every rank's
// output. So a reduce-scatter has the first phase, an all-gather the second, and a two-shot all-reduce both. With a
// stride of 0 every slice is the whole buffer, which makes the first phase a one-shot all-reduce.
struct Arguments {
  const char* in;
  char* out;  // Null if this rank wants no result.
  uint64_t slice_bytes;
  uint64_t stride;
  uint64_t extent;  // The size of the larger buffer in bytes. Slices are cut off there.
  uint64_t packs;   // The number of packs in a whole slice.
  uint32_t chunk;   // The number of packs of each slice that a block takes at a time.
  int32_t rank;
  int32_t size;
  anyccl_dtype dtype;
  anyccl_op op;
  uint32_t reduces;
  uint32_t gathers;
  uint32_t uses_pdl;  // Lets the next kernel launch while this one runs (programmatic dependent launch).

  uint32_t first_epoch;
  uint32_t ll_buffer_bytes;
  uint32_t stage_packs;  // The packs that the staging area holds for one block, sender and round.
  Watch* watch;
  Channel* own;
  Channel* channels[kMostRanks];

  // The zero-copy kernels reach each rank's symmetric buffers through these addresses.
  const char* inputs[kMostRanks];
  char* outputs[kMostRanks];

  Norm norm;
};

}  // namespace anyccl::device::direct
