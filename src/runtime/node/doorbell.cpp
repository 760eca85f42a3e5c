#include "runtime/node/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace anyccl::runtime {

void Doorbell::sleep(uint32_t armed, base::Clock::duration at_most) {
  const auto nanoseconds = std::chrono::nanoseconds(at_most).count();
  const timespec timeout = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  syscall(SYS_futex, &word_, FUTEX_WAIT, armed, &timeout, nullptr, 0);
}

void Doorbell::wake(uint32_t seen) {
  // Adding one disarms the word and gives it a value that no sleeper holds.
  if (word_.compare_exchange_strong(seen, seen + 1))
    syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace anyccl::runtime
