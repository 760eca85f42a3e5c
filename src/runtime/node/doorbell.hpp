#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.hpp"

namespace anyccl::runtime {

// Lets ranks sleep on a condition in shared memory. Ringing costs a system call only when somebody may be asleep.
//
// A waiter calls arm(), tests its condition once more, and then sleeps with the value that arm() returned. Whoever
// makes the condition true calls ring(). The invariant is that no wake-up is lost. Each side stores, passes a full
// fence and then loads, so at least one of them sees the other's store:
//
//   rank 0 (waiter):  set the armed bit       | fence | read the condition
//   rank 1 (ringer):  make the condition true | fence | read the armed bit
//
// If rank 0 sees the condition, it does not sleep. If rank 1 sees the bit, it changes the word and wakes all sleepers.
// A rank 0 that has not reached the futex by then finds another value there than it armed, and returns at once.
class Doorbell {
 public:
  uint32_t arm() {
    const uint32_t armed = word_.fetch_or(kArmed) | kArmed;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return armed;
  }

  void sleep(uint32_t armed, base::Clock::duration at_most);

  void ring() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const uint32_t seen = word_.load(std::memory_order_relaxed);
    if ((seen & kArmed) != 0) wake(seen);
  }

 private:
  static constexpr uint32_t kArmed = 1;
  void wake(uint32_t seen);

  std::atomic<uint32_t> word_;
};

}  // namespace anyccl::runtime
