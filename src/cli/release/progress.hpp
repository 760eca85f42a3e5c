#pragma once

#include <mutex>

#include "base/clock.hpp"
#include "release/support/reporter.hpp"

namespace anyccl::cli {

// Shows progress on standard error, as a bar on a terminal and otherwise as a line every ten seconds.
class ProgressDisplay : public release::Reporter {
 public:
  ProgressDisplay();
  ~ProgressDisplay() override { erase_bar(); }

  void note(const std::string& text) override;
  void warn(const std::string& text) override;
  void advance(int64_t expected, int64_t done) override;

 private:
  void erase_bar();

  std::mutex mutex_;
  bool is_terminal_;
  bool shows_bar_ = false;
  int64_t expected_ = 0;
  int64_t done_ = 0;
  base::Clock::time_point start_;
  base::Clock::time_point shown_at_;
};

}  // namespace anyccl::cli
