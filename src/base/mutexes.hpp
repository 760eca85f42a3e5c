// Mutexes for code that a signal handler may call. With a plain one, a handler that has interrupted the holder would
// wait for its own thread.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/stopwatch.hpp"

namespace anyccl::base {

// Holds back the holder's signals until it unlocks. That takes two system calls, so this is not for the hot path.
class SignalBlockingMutex {
 public:
  void lock() {
    sigset_t blocked;
    sigfillset(&blocked);
    // These report the thread's own errors, and blocking one would kill the process without running its handler.
    for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, number);
    sigset_t previous;
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    mutex_.lock();
    previous_ = previous;
  }

  void unlock() {
    const sigset_t previous = previous_;
    mutex_.unlock();
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

 private:
  std::mutex mutex_;
  sigset_t previous_{};
};

// Guards something that its callers can do without, such as a cache. Locking fails at once if this thread is the
// holder. It also fails after `patience`, because another thread that holds it may be waiting in a signal handler.
class SkippableMutex {
 public:
  explicit SkippableMutex(Clock::duration patience) : patience_(patience) {}

  bool try_lock() {
    pthread_t holder{};
    return holder_.compare_exchange_strong(holder, pthread_self(), std::memory_order_acquire) ||
           (pthread_equal(holder, pthread_self()) == 0 && wait_and_lock());
  }

  void unlock() { holder_.store({}, std::memory_order_release); }

 private:
  [[gnu::noinline]] bool wait_and_lock() {
    using namespace std::chrono_literals;
    Stopwatch stopwatch;
    for (Clock::duration waited{}; waited < patience_; waited = stopwatch.read()) {
      pthread_t holder{};
      if (holder_.compare_exchange_strong(holder, pthread_self(), std::memory_order_acquire)) return true;
      waited < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(100us);
    }
    return false;
  }

  Clock::duration patience_;
  std::atomic<pthread_t> holder_{};
};

}  // namespace anyccl::base
