#pragma once

#include <deque>
#include <map>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "runtime/comm/request_queue.hpp"

namespace anyccl::runtime {

class Communicator;

// The calls that have been posted on a communicator, and the lock that keeps its calls in one order.
//
// Only the thread that holds the lock runs posted calls, always from the front of the queue. That is a thread that
// waits for one of them, a thread that wants to make a blocking call after them, or else the progress thread.
//
// A callback runs while its thread still holds the lock, and may take the lock again to make calls of its own. All
// ranks must give those the same place in the order, however early the request finished on each. A rank whose request
// had finished runs the callback as soon as it is set, so that is the place: after the calls that had been posted, and
// after the callbacks that had been set. A callback that runs earlier catches up with both before its first call. If
// that finishes a request whose callback was set later, the later one is put off until the earlier one has returned.
class CallQueue final : public RequestQueue {
 public:
  explicit CallQueue(Communicator& communicator) : communicator_(communicator) {}

  // The call must have been checked. With a function, that runs in its place.
  std::shared_ptr<Request> post(const Call& call, Callback function);
  bool test(Request& request) override;
  void wait(Request& request) override;
  void set_callback(Request& request, Callback callback) override;

  void lock();
  void unlock();
  bool has_unfinished() const { return unfinished_.load(std::memory_order_acquire) != 0; }
  // Runs the posted calls that must come before a blocking call of this thread.
  void catch_up() {
    if (has_unfinished()) [[unlikely]]
      run_earlier_calls();
  }
  void flush(std::optional<base::Clock::duration> limit);
  // Ends all requests and the progress thread. It throws if a thread of the program holds the lock.
  void close();

 private:
  struct Posted;

  // Where a callback's own calls go.
  struct Place {
    uint64_t last_call = 0;  // The last posted call that comes before them.
    uint64_t callback = 0;   // Callbacks are numbered in the order in which they were set.
  };
  // One level of the lock. It has a place while a callback runs.
  using Hold = std::optional<Place>;

  // The caller of these must hold the mutex, which they may release for a while.
  bool holds_lock() const { return holder_ == std::this_thread::get_id(); }
  void refuse_reentry() const;
  void take_lock();
  void release_lock();
  void run_up_to(Lock& lock, uint64_t last);
  void run_front(Lock& lock);
  void run_due_callbacks(Lock& lock);
  void hurry();
  bool await_change(Lock& lock, base::Clock::time_point& next_check);

  void run_earlier_calls();
  bool needs_progress() const override { return !queue_.empty() && holds_.empty(); }
  void make_progress(Lock& lock, uint64_t overdue) override;

  Communicator& communicator_;
  std::deque<std::shared_ptr<Posted>> queue_;
  std::map<uint64_t, std::shared_ptr<Posted>> due_;  // Finished requests, by the numbers of their callbacks.
  uint64_t callbacks_set_ = 0;
  std::thread::id holder_;
  std::thread::id progress_thread_id_;
  std::vector<Hold> holds_;
  std::condition_variable_any changed_;  // A request has finished, or the lock has become free.
  size_t waiters_ = 0;
  uint64_t last_urgent_ = 0;
  size_t open_ = 0;                     // The requests that are not done.
  std::atomic<size_t> unfinished_ = 0;  // Those, and the ones whose callback is running.
};

}  // namespace anyccl::runtime
