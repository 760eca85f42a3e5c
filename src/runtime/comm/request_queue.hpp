// What a mailbox and a communicator's posted calls have in common: requests, and the thread that advances them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.hpp"
#include "runtime/core/call.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime {

struct Request {
  Call call;
  std::optional<Failure> failure;
  // Once this is set, the fields above no longer change, and may be read without the queue's mutex.
  std::atomic<bool> done = false;
};

struct Callback {
  void (*function)(void*) = nullptr;
  void* context = nullptr;
};

// The threads that wait for requests do their work, and a progress thread does it while none waits. A queue may outlive
// its communicator, but all its requests are done by then.
class RequestQueue {
 public:
  RequestQueue() = default;
  RequestQueue(const RequestQueue&) = delete;
  RequestQueue& operator=(const RequestQueue&) = delete;
  virtual ~RequestQueue() = default;

  bool inherited() const { return owner_.forked_since(); }

  // Whether wait() would return, or throw, at once.
  virtual bool test(Request& request) = 0;
  // Returns when the request is done, or throws the fault that keeps it from that.
  virtual void wait(Request& request) = 0;
  virtual void set_callback(Request& request, Callback callback) = 0;

 protected:
  // If a signal handler calls the queue on the thread that holds the mutex, this refuses the call where a plain mutex
  // would deadlock.
  class Mutex {
   public:
    void lock();
    // For a call that has held the mutex before, and so is known not to have interrupted its holder.
    void lock_again();
    void unlock();

   private:
    std::mutex mutex_;
    static constinit inline thread_local const Mutex* held = nullptr;
    const Mutex* held_before_ = nullptr;
  };
  using Lock = std::unique_lock<Mutex>;

  // Most requests are waited for at once, and the progress thread would only get in their way.
  enum class Urgency { after_delay, now };

  // The caller of these must hold the mutex.
  void start_progress_thread();
  void wake_progress_thread(Urgency urgency);
  void stop_progress_thread(Lock& lock);
  bool closing() const { return closing_; }

  // Whether there is work that no other thread is doing.
  virtual bool needs_progress() const = 0;
  // The progress thread calls this. The first `overdue` requests have waited for the delay, or are urgent.
  virtual void make_progress(Lock& lock, uint64_t overdue) = 0;

  Mutex mutex_;
  uint64_t posted_ = 0;

 private:
  void run_progress_thread();

  base::ProcessMark owner_;
  std::condition_variable_any progress_thread_changed_;
  enum class ProgressThread { absent, idle, awake } progress_thread_ = ProgressThread::absent;
  bool urgent_ = false;
  bool closing_ = false;
};

}  // namespace anyccl::runtime

struct anyccl_request {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<anyccl::runtime::RequestQueue> queue;
  std::shared_ptr<anyccl::runtime::Request> request;
};
