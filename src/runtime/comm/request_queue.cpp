#include "runtime/comm/request_queue.hpp"

#include <chrono>
#include <utility>

#include "base/threads.hpp"

namespace anyccl::runtime {

void RequestQueue::Mutex::lock() {
  if (held == this)
    fail(ANYCCL_INVALID_ARGUMENT, "a signal handler cannot use a mailbox or request that its thread is using");
  lock_again();
}

void RequestQueue::Mutex::lock_again() {
  const Mutex* const before = std::exchange(held, this);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  mutex_.lock();
  held_before_ = before;
}

void RequestQueue::Mutex::unlock() {
  const Mutex* const before = held_before_;
  mutex_.unlock();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  held = before;
}

void RequestQueue::start_progress_thread() {
  if (progress_thread_ != ProgressThread::absent) return;
  base::start_background_thread("anyccl-progress", [this] { run_progress_thread(); });
  progress_thread_ = ProgressThread::awake;
}

void RequestQueue::wake_progress_thread(Urgency urgency) {
  const bool newly_urgent = urgency == Urgency::now && !std::exchange(urgent_, true);
  if (progress_thread_ == ProgressThread::idle) {
    progress_thread_ = ProgressThread::awake;
  } else if (!newly_urgent) {
    return;
  }
  progress_thread_changed_.notify_all();
}

void RequestQueue::stop_progress_thread(Lock& lock) {
  closing_ = true;
  progress_thread_changed_.notify_all();
  progress_thread_changed_.wait(lock, [&] { return progress_thread_ == ProgressThread::absent; });
}

void RequestQueue::run_progress_thread() {
  constexpr auto kDelay = std::chrono::microseconds(500);
  Lock lock(mutex_);
  while (!closing_) {
    const uint64_t posted_before = posted_;
    progress_thread_changed_.wait_for(lock, kDelay, [&] { return urgent_ || closing_; });
    make_progress(lock, std::exchange(urgent_, false) ? posted_ : posted_before);
    // While requests keep coming, the thread stays awake, so that posting one takes no system call.
    if (posted_ != posted_before || needs_progress()) continue;
    progress_thread_ = ProgressThread::idle;
    progress_thread_changed_.wait(lock, [&] { return progress_thread_ == ProgressThread::awake || closing_; });
  }
  progress_thread_ = ProgressThread::absent;
  progress_thread_changed_.notify_all();
}

}  // namespace anyccl::runtime
