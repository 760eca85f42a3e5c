// What the host hands to kernels. Compiled kernels outlive a release, so these layouts only ever grow at their ends.
#ifndef ANYCCL_DEVICE_CONTEXT_HPP_
#define ANYCCL_DEVICE_CONTEXT_HPP_

// NOLINTBEGIN(modernize-deprecated-headers): device compilers have these without a C++ library.
#include <stddef.h>
#include <stdint.h>
// NOLINTEND(modernize-deprecated-headers)

namespace anyccl::device {

inline constexpr int kMaxRanks = 256;
// For a wait that any rank may end.
inline constexpr int kAnyRank = -1;

// Why a kernel gave up.
enum class Problem : uint8_t {
  none = 0,
  signal_timeout = 1,      // detail: the signal.
  barrier_timeout = 2,     // detail: the barrier.
  collective_timeout = 3,  // In one of anyccl's own kernels.
  no_such_rank = 4,        // detail: that rank.
  no_such_signal = 5,      // detail: that signal.
  no_such_barrier = 6,     // detail: that barrier.
  not_symmetric = 7,       // An address lies outside the heap.
  unreachable = 8,         // Only the network reaches the rank, and the kernel was built without it.
  concurrent_calls = 9,    // Two of anyccl's own kernels ran at once on one set of flags.
};

// Host memory through which waiting kernels and the host reach each other. Only plain loads and stores touch it,
// since not every bus carries atomics.
struct Watch {
  uint64_t timeout_ns;
  uint64_t report;  // The Problem in bits 0-7, 1 + the rank in 16-31, and the detail in 32-63.
  uint32_t abort;
  // Entry 1 + r is set again and again while a kernel has been waiting for rank r for over a millisecond.
  uint32_t stalled[1 + kMaxRanks];
};

// One rank's view of a heap, for one stream.
struct Context {
  int32_t rank;
  int32_t size;
  int32_t lsa_first;  // The load/store team: consecutive ranks that reach each other's memory.
  int32_t lsa_size;
  uint32_t signal_count;
  uint32_t barrier_count;
  uint32_t has_network;  // NVSHMEM owns the memory.
  uint32_t failed;       // See all_in_block.
  char* base;
  uint64_t bytes;
  char* multicast;     // Null without hardware for it.
  uint64_t* signals;   // This and the next two lie in the heap.
  uint64_t* arrivals;  // [barrier][rank]: how often that rank has arrived.
  uint64_t* sent;      // [barrier][rank]: how often this rank has told that one of its own arrival.
  Watch* watch;
  char* peers[kMaxRanks];  // Each rank's base; null if loads and stores do not reach it.
};

}  // namespace anyccl::device

#endif
