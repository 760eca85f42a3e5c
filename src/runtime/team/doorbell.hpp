#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.hpp"

namespace anyccl::runtime {

// Lets ranks sleep on a condition in shared memory. Ringing costs a system call only when somebody sleeps.
//
// A waiter calls arm(), tests its condition once more, and then sleeps. Whoever makes the condition true rings.
class Doorbell {
 public:
  uint32_t arm() {
    const uint32_t ticket = word_.fetch_or(kArmed) | kArmed;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return ticket;
  }

  void sleep(uint32_t ticket, base::Clock::duration at_most);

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
