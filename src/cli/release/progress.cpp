#include "cli/release/progress.hpp"

#include <unistd.h>

#include <utility>

#include "base/environment.hpp"
#include "cli/release/commands.hpp"

namespace anyccl::cli {

ProgressDisplay::ProgressDisplay() : is_terminal_(isatty(STDERR_FILENO) != 0 && base::environment("TERM") != "dumb") {}

void ProgressDisplay::erase_bar() {
  if (std::exchange(shows_bar_, false)) std::fputs("\r\x1b[K", stderr);
}

void ProgressDisplay::note(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  print_note(text);
}

void ProgressDisplay::warn(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  print_warning(text);
}

void ProgressDisplay::advance(int64_t expected, int64_t done) {
  constexpr int64_t kWidth = 30;
  const std::scoped_lock lock(mutex_);
  const base::Clock::time_point now = base::Clock::now();
  if (expected_ == 0 && done_ == 0) start_ = shown_at_ = now;
  expected_ += expected;
  done_ += done;
  if (done_ == expected_) {
    expected_ = done_ = 0;
    return erase_bar();
  }
  if (done_ <= 0 || base::to_seconds(now - shown_at_) < (is_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;
  const int64_t total = std::max(expected_, done_);
  const auto rate = static_cast<uint64_t>(static_cast<double>(done_) / base::to_seconds(now - start_));
  const std::string text = base::concat(size_text(static_cast<uint64_t>(done_)), " of ",
                                        size_text(static_cast<uint64_t>(total)), ", ", size_text(rate), "/s");
  if (!is_terminal_) return print_note(text);
  std::string bar(static_cast<size_t>(done_ * kWidth / total), '#');
  bar.resize(kWidth, ' ');
  std::fprintf(stderr, "\r[%s] %s\x1b[K", bar.c_str(), text.c_str());
  shows_bar_ = true;
}

}  // namespace anyccl::cli
