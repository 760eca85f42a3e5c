#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/monitor/compare_calls.hpp"

namespace anyccl::runtime {

// Keeps a rank from launching a call that differs from the one that a peer on this host has made. A vendor's library
// might finish such a call with wrong data. It cannot while a rank stays away, and the monitor then releases the
// others.
//
// A lane is a series of calls that ranks must agree on: the collectives, or the messages from one rank to another. Each
// lane has a ring of slots in shared memory. The first rank to make call n claims slot n with a compare-and-swap, and
// leaves there n, its own index, and a hash of the lane's calls up to n. Every later rank compares that hash with its
// own. So a call costs one cache line, however many ranks there are.
//
// Invariant: all ranks that launch call n have made the same calls up to n. Say that ranks 0 and 1 make call 5 at the
// same moment, with different counts. Both find the slot unclaimed, but only rank 0's swap succeeds. Rank 1's returns
// the hash of rank 0, so rank 1 raises the fault and launches nothing. Each has put its call on record before that,
// which lets rank 1 name both.
//
// A slot must not be claimed again before all have read it. So a rank that is half a ring ahead of another process
// waits before its next call or group. That is about as far as a GPU's launch queue lets it get anyway. Waiting could
// deadlock within a group or a capture, or for a rank that the same thread drives. There the ring may overflow, and the
// first slot that both ranks see then finds the difference, since its hash covers the earlier calls.
//
// Only the thread that is making a call on the communicator may use this class, apart from its const functions.
class LaunchCheck {
 public:
  LaunchCheck(NodeGroup& node, CallComparer& comparer);

  // Call this before a call or a group goes on record. It waits under the deadline.
  void make_room() {
    if (crowded_) wait_for_room();
  }
  // Starts to fetch the slot of the next collective, which another core has probably written.
  void prefetch() const { __builtin_prefetch(&collectives_.slot(collectives_.calls + 1)); }

  // Call this after each entry that goes on record. It throws if the call differs from a peer's, or if the communicator
  // has another fault.
  void check(const Signature& signature, bool captured);

  bool has_captured() const { return has_captured_.load(); }
  // The members that a captured call needs.
  MemberSet peers_in_graphs() const;

 private:
  struct Lane {
    std::span<std::atomic<uint64_t>> slots;  // Their number is a power of two.
    MemberSet others;                        // The members for which this rank may wait.
    // For a lane of messages, this is what the other end calls.
    std::optional<anyccl_collective> other_end{};
    uint32_t calls = 0;  // This and the next two wrap around. A captured call does not count as launched.
    uint32_t last_launched = 0;
    uint32_t all_have_made = 0;
    uint64_t history = 0;

    std::atomic<uint64_t>& slot(uint32_t call) const { return slots[call & (slots.size() - 1)]; }
    bool is_too_far_ahead_of(uint32_t call) const {
      return static_cast<int32_t>(last_launched - call) >= static_cast<int32_t>(slots.size() / 2);
    }
  };
  class AwaitRoom;

  void claim_or_compare(Lane& lane, uint64_t fingerprint, bool captured);
  [[noreturn]] void refuse(const Lane& lane, size_t member);
  void wait_for_room();
  MemberSet far_behind();
  MemberSet far_behind(Lane& lane) const;

  NodeGroup& node_;
  CallComparer& comparer_;
  Lane collectives_;
  std::vector<Lane> sends_;  // These two have a lane for each member.
  std::vector<Lane> receives_;
  bool crowded_ = false;  // A lane may be too far ahead of a peer.
  std::atomic<bool> has_captured_ = false;
  std::atomic<bool> has_captured_collective_ = false;
  std::vector<std::atomic<bool>> has_captured_message_;  // For each member.
};

}  // namespace anyccl::runtime
