#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "release/support/reporter.hpp"

namespace anyccl::release::bisect {

// Fetches builds in the background while a test runs. All fetching reports through this object, so that it can silence
// background work and cancel it.
class Prefetcher : public Reporter {
 public:
  explicit Prefetcher(Reporter& outer) : outer_(outer) {}
  ~Prefetcher() override { stop(); }

  // Calls `fetch` for each position in turn, on another thread. Failures are ignored, since a later fetch of the same
  // build will report them.
  void start(std::vector<size_t> positions, std::function<void(size_t)> fetch);
  // Stops the thread. It waits for the fetch of `wanted`, if that is under way. Any other fetch is cancelled, and can
  // be resumed later.
  void stop(std::optional<size_t> wanted = std::nullopt);
  // Takes back the progress that a failed transfer has reported.
  void reset_progress();

  void note(const std::string& text) override;
  void warn(const std::string& text) override { outer_.warn(text); }
  void advance(int64_t expected, int64_t done) override;
  void check_cancelled() override;

 private:
  Reporter& outer_;
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<size_t> under_way_;
  bool is_stopping_ = false;
  std::atomic<bool> is_quiet_ = false;
  std::atomic<bool> is_cancelled_ = false;
  int64_t expected_ = 0;
  int64_t done_ = 0;
};

}  // namespace anyccl::release::bisect
