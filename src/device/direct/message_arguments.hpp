// What the host passes to the kernel that sends and receives messages, and how its queues are laid out.
#pragma once

#include "device/direct/arguments.hpp"

namespace anyccl::device::direct {

// The number of slots in a queue of LL packets, and in one of plain data.
inline constexpr unsigned kLlSlots = 8;
inline constexpr unsigned kStagedSlots = 2;

// What one block of a rank keeps for one peer. Index 0 is for the staged queues, and 1 for the LL ones.
struct alignas(64) Counters {
  // The peer writes these.
  uint64_t filled;    // The slots that it has filled in this rank's staged queue.
  uint64_t freed[2];  // The slots that it has freed in its own queues.
  // Only this rank uses these.
  uint64_t sent[2];
  uint64_t received[2];
};

// A rank's header for all its queues. It is followed by their slots.
struct alignas(256) Queues {
  Counters counters[kMostBlocks][kMostRanks];
  uint32_t failed;  // This is set once a wait has given up, after which no queue is in step with its other end.
};

struct Message {
  Slice slice;
  Queues* peers_queues;
  uint64_t share;  // The bytes that each block moves. It is a multiple of a pack.
  uint32_t first_block;
  uint8_t peer;
  uint8_t is_send;
  uint8_t uses_ll;
};

struct MessageArguments {
  Watch* watch;
  Queues* queues;
  int32_t rank;
  int32_t size;
  uint32_t uses_pdl;
  uint32_t first_epoch;
  // The number of blocks that have queues of each kind, and the packs in one slot. They are indexed like the counters.
  uint32_t blocks[2];
  uint32_t slot_packs[2];
  uint32_t count;
  // A message of this rank to itself.
  Slice own_source;
  char* own_target;
  uint32_t own_piece;                // The bytes of it that a block copies at a time.
  Message messages[2 * kMostRanks];  // There is at most one to each peer, and one from each.
};

}  // namespace anyccl::device::direct
