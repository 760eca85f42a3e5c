#include "release/bisect/builds/prefetcher.hpp"

#include <utility>

namespace anyccl::release::bisect {
namespace {

class Cancelled : public std::exception {};

}  // namespace

void Prefetcher::start(std::vector<size_t> positions, std::function<void(size_t)> fetch) {
  stop();
  if (positions.empty()) return;
  is_quiet_ = true;
  is_stopping_ = false;
  thread_ = std::thread([this, positions = std::move(positions), fetch = std::move(fetch)] {
    for (const size_t position : positions) {
      std::unique_lock lock(mutex_);
      if (is_stopping_) return;
      under_way_ = position;
      lock.unlock();
      try {
        fetch(position);
      } catch (const std::exception&) {
        reset_progress();
      }
      lock.lock();
      under_way_.reset();
      ended_.notify_all();
    }
  });
}

void Prefetcher::stop(std::optional<size_t> wanted) {
  // A fetch that is nearly done gets this long to finish.
  constexpr std::chrono::milliseconds kGrace(500);
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  if (wanted && under_way_ == wanted) {
    is_quiet_ = false;
    outer_.advance(expected_, done_);
  } else {
    is_cancelled_ = !ended_.wait_for(lock, kGrace, [&] { return !under_way_; });
  }
  lock.unlock();
  thread_.join();
  reset_progress();
  is_cancelled_ = is_quiet_ = false;
}

void Prefetcher::reset_progress() {
  const std::scoped_lock lock(mutex_);
  if (!is_quiet_) outer_.advance(-expected_, -done_);
  expected_ = done_ = 0;
}

void Prefetcher::note(const std::string& text) {
  if (!is_quiet_) outer_.note(text);
}

void Prefetcher::advance(int64_t expected, int64_t done) {
  const std::scoped_lock lock(mutex_);
  expected_ += expected;
  done_ += done;
  if (expected_ == done_) expected_ = done_ = 0;
  if (!is_quiet_) outer_.advance(expected, done);
}

void Prefetcher::check_cancelled() {
  if (is_cancelled_) throw Cancelled();
}

}  // namespace anyccl::release::bisect
