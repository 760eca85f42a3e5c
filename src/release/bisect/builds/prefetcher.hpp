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

// Fetches builds while a test runs. All fetching reports through it, so that it can hush that work and call it off.
class Prefetcher : public Reporter {
 public:
  explicit Prefetcher(Reporter& outer) : outer_(outer) {}
  ~Prefetcher() override { stop(); }

  // Calls `fetch` for each position in turn, on another thread. A failure is left for a later try to report.
  void start(std::vector<size_t> positions, std::function<void(size_t)> fetch);
  // Finishes the fetch of `wanted`, if that is under way. Any other is called off, and can be resumed.
  void stop(std::optional<size_t> wanted = std::nullopt);
  // Ends the count of a transfer that has failed.
  void take_back_progress();

  void note(const std::string& text) override;
  void warn(const std::string& text) override { outer_.warn(text); }
  void advance(int64_t expected, int64_t done) override;
  void check_in() override;

 private:
  Reporter& outer_;
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<size_t> under_way_;
  bool is_stopping_ = false;
  std::atomic<bool> is_hushed_ = false;
  std::atomic<bool> is_called_off_ = false;
  int64_t expected_ = 0;
  int64_t done_ = 0;
};

}  // namespace anyccl::release::bisect
