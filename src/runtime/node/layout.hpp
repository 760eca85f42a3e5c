// The layout of a node group in shared memory: a NodeHeader, then a Member for each rank, then the back end's payload.
// The memory starts as zeros, and no constructor runs on it.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "runtime/node/arrivals.hpp"
#include "runtime/node/call_record.hpp"
#include "runtime/node/cpu_set.hpp"
#include "runtime/node/doorbell.hpp"
#include "runtime/node/extent_allocator.hpp"
#include "runtime/node/member_set.hpp"
#include "runtime/node/seqlock.hpp"

namespace anyccl::runtime {

// Raise this with any change to what ranks exchange: this file, the signature, or a back end's payload.
inline constexpr uint32_t kProtocolVersion = 5;
inline constexpr uint64_t kNodeMagic = 0x6d6165746c636361;
// Processors fetch cache lines in pairs, so data that different ranks write is kept two lines apart.
inline constexpr size_t kLinePair = 128;
inline constexpr size_t kAgreementBytes = 1024;

// What a rank tells the others during the bootstrap. Its size and its first three fields never change, so that any two
// versions of anyccl can tell that they differ.
struct PeerInfo {
  uint32_t protocol = kProtocolVersion;
  int32_t rank = 0;
  int32_t size = 0;
  int32_t job_rank = 0;  // The rank that the launcher gave the process, which a split does not change.
  uint64_t host = 0;
  uint64_t nonce = 0;                   // A random number, new for each communicator.
  uint64_t settings = 0;                // A hash of the settings that all ranks must share.
  std::array<char, 16> backend{};       // "cpu", "direct", or the vendor's library with its version.
  std::array<std::byte, 128> handle{};  // Rank 0 puts NCCL's unique id here, and a rank that has failed its message.
  uint64_t gpu = 0;                     // Gpu::identity(), or 0 for a rank without a GPU.
  std::array<char, 15> requested{};     // The back end that the rank asked for. It is empty for "auto".
  uint8_t deterministic = 0;
  int32_t failure = ANYCCL_OK;  // Why the rank cannot take part. See bootstrap/failed_rank.hpp.
  uint32_t attempt = 0;         // See failed_attempts() in the same file.
  std::array<std::byte, 40> reserved{};
};
static_assert(sizeof(PeerInfo) == 256);

// The text in a field of fixed size, which need not end with a null.
template <size_t N>
std::string_view text_of(const std::array<char, N>& field) {
  return {field.data(), strnlen(field.data(), N)};
}

enum class Presence : uint32_t { absent, joined, left };

// A Failure as plain data.
struct FaultRecord {
  int32_t status;
  uint32_t rank_count;
  std::array<int32_t, kMaxMembers> ranks;
  std::array<char, 2048> message;
};

// What a rank publishes about its latest call of anyccl_comm_shrink. shrink_watch.hpp explains it.
struct ShrinkRecord {
  enum class State : uint32_t { over, waiting, failed };

  State state = State::over;
  uint32_t attempt = 0;
  Signature signature{};
  MemberSet kept{};
  FaultRecord failure{};
};

// Whom the ranks of all hosts are waiting for, as this host's reporter last heard. cross_host/host_watch.hpp explains
// it.
struct HoldupRecord {
  base::Clock::time_point heard_at;
  FaultRecord holdup;
};

// What one rank publishes. Only that rank writes to it, apart from the doorbell, `holds_reference`, `awaits_fault` and
// `transfer_slots`.
struct Member {
  std::atomic<Presence> presence;  // The next five fields are valid once this is no longer `absent`.
  uint32_t process;                // The number of the rank's process in the arena.
  int32_t pid;
  uint64_t token_address;  // See Arena::token_address().
  SharedCpuSet allowed_cpus;
  PeerInfo info;
  std::atomic<uint32_t> connected;        // This becomes 1 when the vendor's library has created its communicator.
  std::atomic<uint32_t> holds_reference;  // This is 1 while the rank counts in NodeHeader::references.
  Extent abandoned;                       // See NodeGroup::drop_reference_at_end().

  alignas(kLinePair) Doorbell doorbell;  // The rank sleeps on this during a send or a receive.

  alignas(kLinePair) std::atomic<uint32_t> reading_peer;  // See shm::PeerMemory::ReadGuard.
  // These three describe a call that has stalled.
  std::array<std::atomic<uint64_t>, kMaxMembers / 64> waiting_for;
  std::atomic<int32_t> waiting_elsewhere;  // One more than the awaited rank on another host, or 0 if there is none.
  std::atomic<int64_t> waiting_since;      // Nanoseconds of the monotonic clock, or 0 if no call has stalled.

  alignas(kLinePair) CallRecord calls;
  TimingRecord timings;
  FaultRecord fault;
  Seqlock<ShrinkRecord> shrink;
  // The host's reporter passes these two on from the other hosts.
  Seqlock<HoldupRecord> holdup;
  Seqlock<LateRanks> late_ranks;
  std::atomic<uint32_t> has_left_watch;  // This becomes 1 when the rank will make no more calls.
  std::atomic<uint32_t> awaits_fault;    // See monitor/fault_notice.hpp.
  // survivors.cpp explains these three.
  std::atomic<uint32_t> shrink_round;
  std::atomic<uint32_t> completed_shrink_round;
  std::array<MemberSet, 2> survivors;
  // backend/agreement.cpp explains these two.
  std::atomic<uint64_t> agreement_round;
  std::array<std::array<std::byte, kAgreementBytes>, 2> agreement_data;
  alignas(kLinePair) std::array<std::atomic<uint64_t>, 16384> transfer_slots;  // See monitor/launch_check.hpp.
};

struct NodeHeader {
  uint64_t magic;
  uint32_t protocol;
  uint32_t size;
  uint64_t id;                             // The communicator's id, which is the same on all its hosts.
  uint32_t creator;                        // The member that made this memory and admits the others.
  std::array<int32_t, kMaxMembers> ranks;  // Each member's rank in the communicator, in ascending order.

  // One more than the member whose record holds the first fault, or 0 while there is no fault.
  alignas(kLinePair) std::atomic<uint32_t> fault_author;
  std::atomic<uint32_t> ready;               // This becomes 1 when all members have joined.
  std::atomic<uint32_t> references;          // The members that may still touch this memory. The last one frees it.
  std::atomic<uint32_t> fault_relayed;       // This becomes 1 when the other hosts have been told of the fault.
  std::atomic<uint32_t> shrink_decision;     // The round times kMaxMembers, plus the member whose proposal won.
  std::atomic<uint64_t> workspace_decision;  // See HybridBackend::makes_workspace.

  // One more than the member that reports to the other hosts, or 0 if none has begun to.
  alignas(kLinePair) std::atomic<uint32_t> reporter;
  std::atomic<base::Clock::time_point> lease_renewed_at;

  alignas(kLinePair) Doorbell doorbell;                                   // Ranks sleep on this during a collective.
  alignas(kLinePair) std::array<std::atomic<int32_t>, kMaxMembers> cpus;  // The CPU on which each member last ran.
  alignas(kLinePair) std::array<std::atomic<uint64_t>, 2048> collective_slots;  // See monitor/launch_check.hpp.
};

inline const Member* members_of(const NodeHeader& header) { return reinterpret_cast<const Member*>(&header + 1); }

}  // namespace anyccl::runtime
