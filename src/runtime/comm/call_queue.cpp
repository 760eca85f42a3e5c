#include "runtime/comm/call_queue.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/stopwatch.hpp"
#include "runtime/comm/communicator.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

// A call of this size takes much longer than waking a thread does.
constexpr size_t kUrgentBytes = size_t{1} << 20U;
constexpr auto kInterruptCheckPeriod = std::chrono::milliseconds(100);
constexpr auto kTimeToFailAfterAbort = std::chrono::seconds(2);

}  // namespace

struct CallQueue::Posted : Request {
  uint64_t number = 0;
  UnevenParts parts;
  Callback function;
  Callback callback;
  Place place;
  bool started = false;
};

std::shared_ptr<Request> CallQueue::post(const Call& call, Callback function) {
  auto posted = std::make_shared<Posted>();
  posted->call = call;
  posted->function = function;
  if (call.uneven != nullptr) posted->call.uneven = &(posted->parts = *call.uneven);

  Lock lock(mutex_);
  if (const Hold place = holds_lock() ? holds_.back() : std::nullopt) {
    take_lock();
    const base::ScopeExit release([&] { release_lock(); });
    run_up_to(lock, place->last_call);
    queue_.push_front(posted);
    ++open_;
    ++unfinished_;
    run_front(lock);
    return posted;
  }
  start_progress_thread();
  queue_.push_back(posted);
  posted->number = ++posted_;
  ++open_;
  ++unfinished_;
  const bool large = larger_buffer(call, static_cast<size_t>(communicator_.size())) >= kUrgentBytes;
  large ? hurry() : wake_progress_thread(Urgency::after_delay);
  return posted;
}

bool CallQueue::test(Request& request) {
  const Lock lock(mutex_);
  if (!request.done) hurry();
  return request.done;
}

void CallQueue::wait(Request& request) {
  const auto& posted = static_cast<const Posted&>(request);
  Lock lock(mutex_);
  if (posted.done) return;
  refuse_reentry();
  bool interrupted = false;
  for (base::Clock::time_point next_check{}; !posted.done && !holds_.empty() && !holds_lock();) {
    // A call that has started uses its buffers until it has noticed the fault.
    if (!posted.started) communicator_.node().throw_if_faulted();
    interrupted |= await_change(lock, next_check);
  }
  if (interrupted) communicator_.node().throw_if_faulted();
  if (posted.done) return;
  take_lock();
  const base::ScopeExit release([&] { release_lock(); });
  run_up_to(lock, posted.number);
}

void CallQueue::set_callback(Request& request, Callback callback) {
  auto& posted = static_cast<Posted&>(request);
  Lock lock(mutex_);
  if (posted.callback.function != nullptr)
    fail(ANYCCL_INVALID_ARGUMENT, "request_set_callback: the request has a callback already");
  // Inside a callback, the request counts as finished if it comes before that callback's own calls.
  if (const Hold place = holds_lock() ? holds_.back() : std::nullopt) {
    take_lock();
    const base::ScopeExit release([&] { release_lock(); });
    run_up_to(lock, std::min(place->last_call, posted.number));
  }
  posted.callback = callback;
  posted.place = {posted_, ++callbacks_set_};
  if (!posted.done) return hurry();
  lock.unlock();
  callback.function(callback.context);
}

void CallQueue::lock() {
  Lock lock(mutex_);
  refuse_reentry();
  for (base::Clock::time_point next_check{}; !holds_.empty() && !holds_lock();) {
    await_change(lock, next_check);
    communicator_.node().throw_if_faulted();
  }
  const uint64_t last = holds_.empty() ? posted_ : holds_.back().value_or(Place()).last_call;
  take_lock();
  try {
    run_up_to(lock, last);
  } catch (const std::exception&) {
    release_lock();
    throw;
  }
}

void CallQueue::unlock() {
  const Lock lock(mutex_);
  if (!holds_lock() || holds_.back()) fail(ANYCCL_INVALID_ARGUMENT, "comm_unlock: this thread does not have the lock");
  release_lock();
}

void CallQueue::flush(std::optional<base::Clock::duration> limit) {
  Lock lock(mutex_);
  if (unfinished_ == 0 || holds_lock()) return;
  hurry();
  base::Stopwatch stopwatch(base::Clock::now());
  std::optional<base::Clock::duration> faulted_at;
  for (base::Clock::time_point next_check{}; unfinished_ != 0;) {
    await_change(lock, next_check);
    const base::Clock::duration waited = stopwatch.read(base::Clock::now());
    if (unfinished_ != 0 && limit && waited >= *limit && !communicator_.node().faulted()) {
      lock.unlock();
      communicator_.end_with(aborted_fault(communicator_.node(), "gave up its unfinished calls"));
      lock.lock();
    }
    // Only a callback, or a thread that keeps the lock, can hold up the calls after a fault.
    if (!faulted_at && communicator_.node().faulted()) faulted_at = waited;
    if (faulted_at && waited >= *faulted_at + kTimeToFailAfterAbort) return;
  }
}

void CallQueue::close() {
  Lock lock(mutex_);
  if (waiters_ != 0 || holds_lock() || (!holds_.empty() && holder_ != progress_thread_id_))
    fail(ANYCCL_INVALID_ARGUMENT, "comm_destroy: a thread is using the communicator");
  if (open_ != 0) {
    lock.unlock();
    communicator_.end_with(aborted_fault(communicator_.node(), "destroyed its communicator with unfinished requests"));
    lock.lock();
    hurry();
    changed_.wait(lock, [&] { return unfinished_ == 0; });
  }
  stop_progress_thread(lock);
}

void CallQueue::refuse_reentry() const {
  if (holds_lock() && !holds_.back()) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "this thread is already in a call of the communicator; a signal handler needs one of its own");
  }
}

void CallQueue::take_lock() {
  holds_.emplace_back();
  holder_ = std::this_thread::get_id();
}

void CallQueue::release_lock() {
  holds_.pop_back();
  if (!holds_.empty()) return;
  holder_ = {};
  if (waiters_ != 0) changed_.notify_all();
  if (!queue_.empty())
    wake_progress_thread(queue_.front()->number <= last_urgent_ ? Urgency::now : Urgency::after_delay);
}

void CallQueue::run_up_to(Lock& lock, uint64_t last) {
  while (!queue_.empty() && queue_.front()->number <= last) {
    Group::check_closed("waiting for a posted call");
    run_front(lock);
  }
}

void CallQueue::run_front(Lock& lock) {
  const std::shared_ptr<Posted> posted = std::move(queue_.front());
  queue_.pop_front();
  posted->started = true;
  lock.unlock();
  try {
    if (posted->function.function == nullptr) {
      communicator_.submit(posted->call);
    } else {
      posted->function.function(posted->function.context);
      communicator_.node().throw_if_faulted();
    }
  } catch (const std::exception&) {
    posted->failure = current_failure();
  }
  lock.lock();
  posted->done.store(true, std::memory_order_release);
  --open_;
  if (posted->callback.function == nullptr) {
    --unfinished_;
  } else {
    due_.emplace(posted->place.callback, posted);
  }
  changed_.notify_all();
  run_due_callbacks(lock);
}

void CallQueue::run_due_callbacks(Lock& lock) {
  const auto comes_first = [&](const Hold& hold) { return hold && hold->callback < due_.begin()->first; };
  while (!due_.empty() && std::ranges::none_of(holds_, comes_first)) {
    const std::shared_ptr<Posted> posted = std::move(due_.extract(due_.begin()).mapped());
    holds_.back() = posted->place;
    lock.unlock();
    posted->callback.function(posted->callback.context);
    lock.lock();
    holds_.back().reset();
    --unfinished_;
    changed_.notify_all();
  }
}

void CallQueue::hurry() {
  last_urgent_ = posted_;
  if (needs_progress()) wake_progress_thread(Urgency::now);
}

// The thread that runs a call watches its deadline, so this one only has to watch for an interrupt. It returns whether
// there was one.
bool CallQueue::await_change(Lock& lock, base::Clock::time_point& next_check) {
  if (next_check == base::Clock::time_point{}) next_check = base::Clock::now() + kInterruptCheckPeriod;
  ++waiters_;
  const base::ScopeExit leave([&] { --waiters_; });
  if (changed_.wait_until(lock, next_check) == std::cv_status::no_timeout) return false;
  next_check = base::Clock::now() + kInterruptCheckPeriod;
  lock.unlock();
  const bool interrupted = communicator_.node().wait_policy().is_interrupted();
  if (interrupted) communicator_.end_with(aborted_fault(communicator_.node(), "was interrupted"));
  lock.lock();
  return interrupted;
}

void CallQueue::run_earlier_calls() {
  {
    const Lock lock(mutex_);
    if (holds_lock() && !holds_.back()) return;
  }
  lock();
  unlock();
}

void CallQueue::make_progress(Lock& lock, uint64_t overdue) {
  if (!needs_progress() || queue_.front()->number > overdue) return;
  progress_thread_id_ = std::this_thread::get_id();
  take_lock();
  while (!queue_.empty()) run_front(lock);
  release_lock();
}

}  // namespace anyccl::runtime
