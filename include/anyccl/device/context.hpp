// The structures that the host hands to kernels. A kernel that was compiled against one release must work with later
// ones, so fields may only be added at the end.
#ifndef ANYCCL_DEVICE_CONTEXT_HPP_
#define ANYCCL_DEVICE_CONTEXT_HPP_

// NOLINTBEGIN(modernize-deprecated-headers): device compilers have these without a C++ library.
#include <stddef.h>
#include <stdint.h>
// NOLINTEND(modernize-deprecated-headers)

namespace anyccl::device {

inline constexpr int kMaxRanks = 256;
// Stands for the sender in a wait that any rank may end.
inline constexpr int kAnyRank = -1;

// The reason why a kernel gave up. Some reasons come with a number, the report's "detail".
enum class Problem : uint8_t {
  none = 0,
  signal_timeout = 1,      // The detail is the signal's index.
  barrier_timeout = 2,     // The detail is the barrier's index.
  collective_timeout = 3,  // A wait timed out in one of anyccl's own kernels.
  no_such_rank = 4,        // The detail is the rank that was named.
  no_such_signal = 5,      // The detail is the index that was named.
  no_such_barrier = 6,     // The detail is the index that was named.
  not_symmetric = 7,       // An address lies outside the heap.
  unreachable = 8,         // Only the network reaches the rank, and the kernel was built without it.
  concurrent_calls = 9,    // Two of anyccl's own kernels ran at once on one set of flags.
  message_timeout = 10,    // A send or a receive timed out in anyccl's own kernel.
};

// Pinned host memory through which the host can end a kernel's waits, and a kernel can report why it is waiting or has
// given up. wait.hpp explains the protocol.
struct Watch {
  uint64_t timeout_ns;
  uint64_t report;  // Bits 0-7 hold the Problem, bits 16-31 the rank plus 1, and bits 32-63 the detail.
  uint32_t abort;
  // A kernel keeps setting entry 1 + r once it has waited for rank r for over a millisecond. Entry 0 is for kAnyRank.
  uint32_t stalled[1 + kMaxRanks];
  uint64_t clock_ns;  // The host's clock, which stands still while the process is suspended. It is 0 without a monitor.
  uint32_t needs_all;  // A kernel keeps setting this while it is stalled in a step that needs every rank.
};

// Marks a field that does not change while kernels run. A build can define this as a type that tells the compiler so.
#ifndef ANYCCL_FIXED
#define ANYCCL_FIXED(Type) Type
#endif

// One rank's view of a heap, for one stream.
struct Context {
  ANYCCL_FIXED(int32_t) rank;
  ANYCCL_FIXED(int32_t) size;
  ANYCCL_FIXED(int32_t) lsa_first;  // The lsa team is the run of consecutive ranks that reach each other's memory.
  ANYCCL_FIXED(int32_t) lsa_size;
  ANYCCL_FIXED(uint32_t) signal_count;
  ANYCCL_FIXED(uint32_t) barrier_count;
  ANYCCL_FIXED(uint32_t) has_network;  // Not 0 if NVSHMEM owns the memory, and so can reach the other ranks.
  uint32_t failed;                     // Set once a wait has failed. Only all_in_block on AMD uses it.
  ANYCCL_FIXED(char*) base;
  ANYCCL_FIXED(uint64_t) bytes;
  ANYCCL_FIXED(char*) multicast;     // The heap's multicast address, or null if it has none.
  ANYCCL_FIXED(uint64_t*) signals;   // This array and the next two lie in the heap.
  ANYCCL_FIXED(uint64_t*) arrivals;  // [barrier][rank]: how often that rank has arrived.
  ANYCCL_FIXED(uint64_t*) sent;      // [barrier][rank]: how many arrivals this rank has announced to that one.
  ANYCCL_FIXED(Watch*) watch;
  ANYCCL_FIXED(char*) peers[kMaxRanks];  // The base of each rank's heap, or null if loads and stores do not reach it.
};

}  // namespace anyccl::device

#endif
