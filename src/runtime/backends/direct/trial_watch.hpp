#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/stopwatch.hpp"
#include "device/direct/arguments.hpp"
#include "runtime/core/log.hpp"
#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime::direct {

// A stream and a Watch for kernels whose failure must not end the communicator, as it would under the monitor. The GPU
// must be current throughout.
class TrialWatch {
 public:
  TrialWatch(Gpu& gpu, std::chrono::nanoseconds timeout)
      : gpu_(gpu), watch_(static_cast<device::Watch*>(gpu.take_pinned())), stream_(gpu.create_stream()) {
    watch_->timeout_ns = static_cast<uint64_t>(timeout.count());
  }
  TrialWatch(const TrialWatch&) = delete;
  TrialWatch& operator=(const TrialWatch&) = delete;

  ~TrialWatch() {
    std::atomic_ref(watch_->abort).store(1);
    try {
      // A kernel that has yet to see the abort flag needs its memory to stay as it is.
      if (await_idle(std::chrono::milliseconds(250), [] { return false; })) gpu_.return_pinned(watch_);
    } catch (const std::exception& error) {
      log_line(error.what());
    }
    gpu_.destroy_stream(stream_);
  }

  device::Watch* watch() const { return watch_; }
  void* stream() const { return stream_; }
  bool has_timed_out() const { return std::atomic_ref(watch_->report).load() != 0; }

  // Returns whether the stream has become idle.
  template <class Predicate>
  bool await_idle(base::Clock::duration at_most, Predicate is_hopeless) const {
    for (base::Stopwatch stopwatch; !gpu_.is_idle(stream_);
         std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      if (stopwatch.read() >= at_most || is_hopeless()) return false;
    }
    return true;
  }

  // Returns the ranks for which a kernel has said that it waits, since this was last called.
  std::vector<int> take_awaited() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < device::direct::kMostRanks; ++rank) {
      if (std::atomic_ref(watch_->stalled[1 + rank]).exchange(0) != 0) ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  Gpu& gpu_;
  device::Watch* watch_;
  void* stream_;
};

}  // namespace anyccl::runtime::direct
