// A team's control block in shared memory: a TeamHeader, then a Member for each rank, then the back end's payload.
// It starts as zeros, and no constructor runs.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/team/call_record.hpp"
#include "runtime/team/doorbell.hpp"
#include "runtime/team/member_set.hpp"

namespace anyccl::runtime {

// Raise it with any change to what ranks exchange: this file, the card, or a back end's payload.
inline constexpr uint32_t kProtocolVersion = 2;
inline constexpr uint64_t kTeamMagic = 0x6d6165746c636361;
// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kLinePair = 128;
inline constexpr size_t kNoteBytes = 1024;

// What a rank tells the others when a communicator is created. So that any two versions can tell that they differ,
// its size and its first three fields never change.
struct Card {
  uint32_t protocol = kProtocolVersion;
  int32_t rank = 0;
  int32_t size = 0;
  int32_t job_rank = 0;
  uint64_t host = 0;
  uint64_t nonce = 0;     // Fresh for each communicator.
  uint64_t settings = 0;  // A hash of the settings that all ranks must share.
  std::array<char, 16> backend{};
  std::array<std::byte, 128> handle{};  // Rank 0's, for the back end: NCCL's unique id.
  std::array<std::byte, 72> reserved{};
};
static_assert(sizeof(Card) == 256);

enum class Presence : uint32_t { absent, joined, left };

struct FaultNote {
  int32_t status;
  uint32_t rank_count;
  std::array<int32_t, kMaxMembers> ranks;
  std::array<char, 2048> message;
};

struct Member {
  std::atomic<Presence> presence;  // Publishes the next four fields.
  uint32_t process;                // Its number in the arena.
  int32_t pid;
  cpu_set_t allowed_cpus;
  Card card;
  std::atomic<uint32_t> connected;  // Its vendor library has finished starting.

  alignas(kLinePair) Doorbell doorbell;  // For sends and receives.

  alignas(kLinePair) std::atomic<uint32_t> borrowing;  // It is reading a buffer of another thread.
  std::array<std::atomic<uint64_t>, kMaxMembers / 64> waiting_for;
  std::atomic<int32_t> waiting_elsewhere;  // 1 + a rank on another host.
  std::atomic<int64_t> waiting_since;      // Nanoseconds of the monotonic clock; 0 unless a call has stalled.

  alignas(kLinePair) CallRecord calls;
  FaultNote fault;
  std::atomic<uint32_t> shrink_attempt;
  std::array<MemberSet, 2> survivors;  // Its proposal, by the attempt's parity.
  std::atomic<uint64_t> notes_posted;
  std::array<std::array<std::byte, kNoteBytes>, 2> notes;  // By the parity of that count.
};

struct TeamHeader {
  uint64_t magic;
  uint32_t protocol;
  uint32_t size;
  uint64_t id;                             // Of the communicator, and the same on all its hosts.
  uint32_t founder;                        // The member that admits the others.
  std::array<int32_t, kMaxMembers> ranks;  // Of each member, ascending.

  alignas(kLinePair) std::atomic<uint32_t> fault_author;  // 1 + the member whose note holds the first fault.
  std::atomic<uint32_t> ready;                            // Everybody has joined.
  std::atomic<uint32_t> departures;
  std::atomic<uint32_t> fault_relayed;    // The other hosts know.
  std::atomic<uint32_t> shrink_decision;  // The attempt * kMaxMembers + the member whose proposal stands.

  alignas(kLinePair) Doorbell doorbell;                                   // For collectives.
  alignas(kLinePair) std::array<std::atomic<int32_t>, kMaxMembers> cpus;  // Where each member last ran.
};

}  // namespace anyccl::runtime
