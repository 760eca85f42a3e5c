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

// A field that stays as it is while kernels run. A build can give it a type that tells the compiler so.
#ifndef ANYCCL_FIXED
#define ANYCCL_FIXED(Type) Type
#endif

// One rank's view of a heap, for one stream.
struct Context {
  ANYCCL_FIXED(int32_t) rank;
  ANYCCL_FIXED(int32_t) size;
  ANYCCL_FIXED(int32_t) lsa_first;  // The load/store team: consecutive ranks that reach each other's memory.
  ANYCCL_FIXED(int32_t) lsa_size;
  ANYCCL_FIXED(uint32_t) signal_count;
  ANYCCL_FIXED(uint32_t) barrier_count;
  ANYCCL_FIXED(uint32_t) has_network;  // NVSHMEM owns the memory.
  uint32_t failed;                     // See all_in_block.
  ANYCCL_FIXED(char*) base;
  ANYCCL_FIXED(uint64_t) bytes;
  ANYCCL_FIXED(char*) multicast;     // Null without hardware for it.
  ANYCCL_FIXED(uint64_t*) signals;   // This and the next two lie in the heap.
  ANYCCL_FIXED(uint64_t*) arrivals;  // [barrier][rank]: how often that rank has arrived.
  ANYCCL_FIXED(uint64_t*) sent;      // [barrier][rank]: how often this rank has told that one of its own arrival.
  ANYCCL_FIXED(Watch*) watch;
  ANYCCL_FIXED(char*) peers[kMaxRanks];  // Each rank's base; null if loads and stores do not reach it.
};

}  // namespace anyccl::device

#endif
