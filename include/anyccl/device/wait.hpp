// Spin waits that end at the deadline, or when the host aborts them.
//
// The host cannot interrupt a kernel, so a waiting kernel has to ask whether it should go on. It asks through a Watch
// (see context.hpp) in pinned host memory, which the communicator's monitor thread reads and writes from the other
// side.
//
//   field        written by                        meaning
//   timeout_ns   the host                          how long one wait may last
//   clock_ns     the host                          the time, leaving out that for which the process was suspended
//   abort        the host or a kernel              every wait of this rank must end
//   stalled      set by kernels, cleared by host   a kernel is waiting for that rank
//   needs_all    set by kernels, cleared by host   it will need all the other ranks too
//   report       a kernel                          why the kernel gave up
//
// Invariant: each field is a single word that is complete in itself, and `abort` and `report` never return to 0 while
// the Watch is in use. So plain loads and stores are enough, which matters because not every bus carries atomics. If
// several threads report at once, one whole report wins. If the host clears a `stalled` entry just after a kernel has
// set it, the kernel sets it again at its next check.
//
// Suppose that a kernel of rank 0 waits for a flag that rank 1 never sets. After a millisecond it begins to set rank
// 1's `stalled` entry, from which rank 0's monitor learns whom it is waiting for. Then one of two things happens.
// - Rank 1 has died. The monitor notices, and raises ANYCCL_PEER_LOST.
// - Rank 1 is alive but late. At timeout_ns the kernel writes its report, which the monitor turns into ANYCCL_TIMEOUT.
// In both cases the monitor then calls the program's fault handler and sets `abort`, and only then does the wait return
// false. So the stream stays blocked until the program knows of the fault.
#ifndef ANYCCL_DEVICE_WAIT_HPP_
#define ANYCCL_DEVICE_WAIT_HPP_

#include "anyccl/device/platform.hpp"

namespace anyccl::device {

// How a wait compares the signal, on the left, with the given value. Both are unsigned 64-bit numbers.
enum class Compare : int32_t { eq = 1, ne = 2, gt = 3, ge = 4, lt = 5, le = 6 };

inline namespace ANYCCL_PLATFORM {

ANYCCL_DEVICE bool holds(uint64_t seen, Compare compare, uint64_t value) {
  switch (compare) {
    case Compare::eq:
      return seen == value;
    case Compare::ne:
      return seen != value;
    case Compare::gt:
      return seen > value;
    case Compare::ge:
      return seen >= value;
    case Compare::lt:
      return seen < value;
    default:
      return seen <= value;
  }
}

// Reports a problem to the host, which then ends the communicator, and returns once all waits of this rank must give
// up. The release lets a host that sees the report also see the `stalled` entries that this thread set before it.
ANYCCL_DEVICE void report(Watch* watch, Problem problem, int rank, uint32_t detail) {
  constexpr uint64_t kWaitForHostNs = 10000000000;
  const uint64_t who = static_cast<uint16_t>(rank + 1);
  store_release(&watch->report, static_cast<uint64_t>(problem) | who << 16 | static_cast<uint64_t>(detail) << 32);
  // The host may take its time, for as long as its clock shows that it is there.
  ANYCCL_KEEP_ROLLED
  for (uint64_t clock = 0, until = 0; load_relaxed(&watch->abort) == 0; pause(~0U)) {
    const uint64_t latest = load_relaxed(&watch->clock_ns);
    if (latest != clock) until = nanoseconds() + kWaitForHostNs;
    if (nanoseconds() >= until) break;
    clock = latest;
  }
  store_relaxed(&watch->abort, 1U);
}

// The state of one thread during one wait, which decides when that thread gives up.
class Deadline {
 public:
  ANYCCL_DEVICE Deadline(Watch* watch, Problem problem, uint32_t detail)
      : watch_(watch), problem_(problem), detail_(detail) {}

  // Call this after each poll that found `rank` still missing. It returns false if the wait must give up.
  ANYCCL_DEVICE bool allows_waiting_for(int rank) {
    pause(spins_);
    // Reading host memory takes a GPU microseconds, so the Watch is checked only now and then, and never in a short
    // wait.
    if (++spins_ % kSpinsPerCheck != 0) return true;
    const uint64_t now = nanoseconds();
    if (start_ == 0) start_ = now;
    if (load_relaxed(&watch_->abort) != 0) return false;
    if (now - start_ < kStalledAfterNs) return true;
    store_relaxed(&watch_->stalled[1 + rank], 1U);
    if (problem_ != Problem::signal_timeout && problem_ != Problem::message_timeout)
      store_relaxed(&watch_->needs_all, 1U);
    if (!has_passed(now - start_)) return true;
    report(watch_, problem_, rank, detail_);
    return false;
  }

 private:
  // A GPU's timer goes on while the process is suspended, so the host's clock must agree that the time is up. A kernel
  // cannot tell a suspended host from one that will never answer, and so it still gives up in the end.
  ANYCCL_DEVICE bool has_passed(uint64_t waited) {
    const uint64_t timeout = load_relaxed(&watch_->timeout_ns);
    const uint64_t clock = load_relaxed(&watch_->clock_ns);
    if (start_on_host_ == 0) start_on_host_ = clock;
    return waited >= timeout &&
           (clock == 0 || clock - start_on_host_ >= timeout || waited - timeout >= kLongestSuspensionNs);
  }

#if defined(ANYCCL_ON_HOST)
  static constexpr uint32_t kSpinsPerCheck = 1;  // On a busy host, each pause can last milliseconds.
#else
  static constexpr uint32_t kSpinsPerCheck = 256;
#endif
  static constexpr uint64_t kStalledAfterNs = 1000000;
  static constexpr uint64_t kLongestSuspensionNs = uint64_t{7} * 24 * 3600 * 1000000000;

  Watch* watch_;
  Problem problem_;
  uint32_t detail_;
  uint32_t spins_ = 0;
  uint64_t start_ = 0;
  uint64_t start_on_host_ = 0;
};

// Spins until `rank` has made the comparison true. The calling thread then sees what that rank wrote before it released
// the flag. Returns false if the wait gave up.
ANYCCL_DEVICE bool await(const uint64_t* flag, Compare compare, uint64_t value, int rank, Deadline deadline) {
  while (!holds(poll(flag), compare, value)) {
    if (!deadline.allows_waiting_for(rank)) return false;
  }
  after_polls();
  return true;
}

}  // namespace ANYCCL_PLATFORM
}  // namespace anyccl::device

#endif
