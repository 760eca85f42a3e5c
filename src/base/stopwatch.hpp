#pragma once

#include <utility>

#include "base/clock.hpp"

namespace anyccl::base {

// Measures a wait for a deadline, leaving out the time for which the process was suspended. A scheduler may stop a
// whole job for hours, and no rank is late then.
//
// No clock leaves that time out, and a library cannot catch the signals. So the waiter reads the stopwatch at least
// every 100 ms, and a much longer gap between two readings counts only as kLongestGap.
class Stopwatch {
 public:
  static constexpr auto kLongestGap = std::chrono::milliseconds(200);

  explicit Stopwatch(Clock::time_point start = Clock::now()) : last_reading_(start) {}

  Clock::duration read(Clock::time_point now = Clock::now()) {
    elapsed_ += std::min<Clock::duration>(now - std::exchange(last_reading_, now), kLongestGap);
    return elapsed_;
  }

 private:
  Clock::time_point last_reading_;
  Clock::duration elapsed_{};
};

}  // namespace anyccl::base
