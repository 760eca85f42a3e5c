#pragma once

#include <algorithm>
#include <chrono>

namespace anyccl::base {

using Clock = std::chrono::steady_clock;

inline double to_seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

// The result is capped at about 30 years, so that adding it to a time point never overflows.
inline Clock::duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

}  // namespace anyccl::base
