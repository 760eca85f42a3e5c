// Spins that end: at the deadline, or when the host says so.
#ifndef ANYCCL_DEVICE_WAIT_HPP_
#define ANYCCL_DEVICE_WAIT_HPP_

#include "anyccl/device/platform.hpp"

namespace anyccl::device {

// Of unsigned 64-bit numbers: signal OP value.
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

// Tells the host, and ends all waits of this rank. The host then ends the communicator.
ANYCCL_DEVICE void report(Watch* watch, Problem problem, int rank, uint32_t detail) {
  const uint64_t who = static_cast<uint16_t>(rank + 1);
  store_release(&watch->report, static_cast<uint64_t>(problem) | who << 16 | static_cast<uint64_t>(detail) << 32);
  store_relaxed(&watch->abort, 1U);
}

// One thread's patience during one wait.
class Deadline {
 public:
  ANYCCL_DEVICE Deadline(Watch* watch, Problem problem, uint32_t detail)
      : watch_(watch), problem_(problem), detail_(detail) {}

  // After each poll that found `rank` missing. False: give up.
  ANYCCL_DEVICE bool allows_waiting_for(int rank) {
    pause(spins_);
    // A GPU's look at the host's memory takes microseconds, so short waits never take one.
    if (++spins_ % kSpinsPerCheck != 0) return true;
    const uint64_t now = nanoseconds();
    if (start_ == 0) start_ = now;
    if (load_relaxed(&watch_->abort) != 0) return false;
    if (now - start_ < kStalledAfterNs) return true;
    store_relaxed(&watch_->stalled[1 + rank], 1U);
    if (now - start_ < load_relaxed(&watch_->timeout_ns)) return true;
    report(watch_, problem_, rank, detail_);
    return false;
  }

 private:
#if defined(ANYCCL_ON_HOST)
  static constexpr uint32_t kSpinsPerCheck = 1;  // On a busy host, each pause can last milliseconds.
#else
  static constexpr uint32_t kSpinsPerCheck = 256;
#endif
  static constexpr uint64_t kStalledAfterNs = 1000000;

  Watch* watch_;
  Problem problem_;
  uint32_t detail_;
  uint32_t spins_ = 0;
  uint64_t start_ = 0;
};

// Spins until `rank` has made the comparison true, and then sees what that rank wrote before.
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
