// What the host passes to the `direct` back end's collective kernels, and how their workspace is laid out.
#pragma once

#include "anyccl/anyccl.h"
#include "anyccl/device/context.hpp"

namespace anyccl::device::direct {

inline constexpr int kMostRanks = 8;
inline constexpr unsigned kMostBlocks = 256;
inline constexpr unsigned kThreads = 512;
// Each block has this many staging areas, which it uses in turn (see StagedLink).
inline constexpr unsigned kStagingAreas = 3;

// A channel is the workspace of a series of calls that run one after another, and each rank has its own copy. This
// struct is its header, which is followed by the two LL buffers and then by the staging areas. The kernels advance all
// counters themselves, so that a graph can replay them with unchanged arguments.
struct alignas(256) Channel {
  // [block][rank]: the last round that the rank has reached. Each block has its own cache line.
  uint64_t arrivals[kMostBlocks][16];
  uint64_t rounds[kMostBlocks];  // The number of barriers that each block has passed.
  uint32_t epochs[kMostBlocks];  // The number of LL calls so far. Each block reads a copy of its own.
  // `failed` is set once a wait has given up (see all_in_block), and `busy` while a kernel uses the channel.
  uint32_t failed;
  uint32_t busy;
  // The host sets this before it lets failed work go on. Later kernels then tell their peers nothing, since their
  // inputs may be that work's spoiled results.
  uint32_t silenced;
};

// A part of one of the caller's buffers. It may be empty.
struct Slice {
  char* data;
  uint64_t bytes;
};

// What this rank exchanges with another. Its own entry has only the channel.
struct Peer {
  Channel* channel;
  Slice source;  // The part of the input that goes to the peer.
  Slice target;  // The part of the output that comes from the peer.
};

struct Norm {
  char* residual;
  const char* weight;
  char* out;        // This is null if only the fp8 output is wanted.
  char* quantized;  // This is null if there is no fp8 output.
  float* scales;
  uint64_t rows;
  uint64_t columns;
  float epsilon;
  uint32_t scales_each_row;
  uint32_t rows_at_a_time;  // The rows that a block of a fused kernel exchanges together.
};

// What a rank does with the slices that it receives in the first hop.
enum class Action : uint32_t {
  store,      // Each goes to its sender's target.
  reduce,     // They are reduced with the rank's own source, into its own target.
  take_root,  // The root's goes to the rank's own target. The others are empty.
};

// Every collective takes one or two hops. In the first, each rank sends each peer its source. In the second, if there
// is one, each rank sends what the first has left in its own target to every peer's target for it.
//
//   collective                           hops   action      a peer's source
//   reduce-scatter                       1      reduce      the peer's part of the input
//   small all-reduce                     1      reduce      the whole input
//   large all-reduce                     2      reduce      the peer's share of the input
//   all-gather, small broadcast          1      store       the whole input
//   all-to-all, scatter                  1      store       the peer's part of the input
//   large broadcast                      2      take_root   the peer's share of the root's input
struct Arguments {
  Watch* watch;
  Channel* channel;
  int32_t rank;
  int32_t size;
  float reciprocal_of_size;
  anyccl_dtype dtype;
  anyccl_op op;
  Action action;
  int32_t root;
  uint32_t hops;
  uint32_t chunk;       // The number of packs of each slice that a block takes at a time.
  uint64_t packs;       // The number of packs in the longest slice of any rank.
  uint32_t slot_packs;  // The room that a link has for each sender and hop.
  uint32_t area_packs;  // The size of a staging area.
  uint32_t first_epoch;
  uint32_t ll_buffer_bytes;
  uint32_t uses_pdl;  // Lets the next kernel launch while this one runs (programmatic dependent launch).
  uint32_t detects_overlap;

  uint64_t own_bytes;  // The length of the slice that this rank completes, even if it does not store that.
  Slice own_source;
  Slice own_target;
  Slice common_source;  // This is empty unless all peers have the same source.
  Peer peers[kMostRanks];

  // For the zero-copy kernel: this rank's slice in each rank's input, and its place in each rank's output.
  char* inputs[kMostRanks];
  char* outputs[kMostRanks];

  Norm norm;
};

}  // namespace anyccl::device::direct
