#include "runtime/monitor/tracker.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/clock.hpp"

namespace anyccl::runtime {
namespace {

// With more calls pending than this, the newest entry is used again, and stands for several calls on its stream.
constexpr size_t kMostPending = 256;
// A thread that keeps queueing calls must not keep a poll from ending.
constexpr size_t kMostPerPoll = 16 * kMostPending;

}  // namespace

Tracker::Tracker(Gpu* gpu, CallRecord& calls, TimingRecord& timings, bool has_library)
    : gpu_(gpu), calls_(calls), timings_(timings) {
  if (gpu != nullptr && gpu->can_query_events()) timer_.emplace(*gpu, timings);
  if (gpu != nullptr && has_library) replay_marks_.emplace(*gpu);
}

void Tracker::release_events() {
  if (gpu_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  for (const Pending& pending : std::exchange(pending_, {})) {
    if (pending.event != nullptr) gpu_->destroy_event(pending.event);
    if (pending.completion.word != nullptr) gpu_->return_word(pending.completion);
  }
  for (void* event : std::exchange(spare_events_, {})) gpu_->destroy_event(event);
  if (timer_) timer_->release_events();
}

Tracker::TrackedCall Tracker::before(uint64_t number, const Call& call, bool captured, bool reports_stalls) {
  const bool marked = captured && marks_replays_ && replay_marks_ && !reports_stalls;
  if (marked) replay_marks_->before(call.stream);
  const uint64_t collectives = calls_.collective_count();
  const bool timed = timings_.samples(collectives) && timer_ && !captured && TimingRecord::suits(call);
  if (timed) {
    const std::lock_guard lock(mutex_);
    timer_->begin(collectives, call.stream);
  }
  return {number, collectives, call.stream, captured, marked, reports_stalls, timed};
}

void Tracker::after(const TrackedCall& call) {
  if (call.marked && replay_marks_) replay_marks_->after(call.stream);
  add(call, gpu_ != nullptr && !call.captured);
}

void Tracker::after_host_work(uint64_t number) { add({number, calls_.collective_count(), nullptr, false}, false); }

void Tracker::add(const TrackedCall& call, bool on_stream) {
  const std::lock_guard lock(mutex_);
  if (call.timed && timer_) timer_->end(call.collectives, call.stream);
  if (pending_.empty() && !on_stream) {
    finished_collectives_.store(call.collectives, std::memory_order_relaxed);
    calls_.mark_started(call.number);
    calls_.mark_finished(call.number);
    return;
  }
  if (on_stream && (pending_.size() < kMostPending || pending_.back().stream != identity_of(call.stream)))
    pending_.push_back({0, 0, identity_of(call.stream)});
  Pending& newest = pending_.back();
  newest.number = call.number;
  newest.collectives = call.collectives;
  if (!on_stream) return;
  if (!gpu_->can_query_events()) {
    if (newest.completion.word == nullptr) newest.completion = gpu_->take_word();
    gpu_->write_word(newest.completion.word, newest.completion.awaited + 1, call.stream);
    ++newest.completion.awaited;
    if (!call.own_kernels) return;
  }
  if (newest.event == nullptr) {
    if (spare_events_.empty()) spare_events_.push_back(gpu_->create_event());
    newest.event = spare_events_.back();
    spare_events_.pop_back();
  }
  gpu_->record_event(newest.event, call.stream);
}

void Tracker::order_after(const void* other, void* stream) {
  const std::lock_guard lock(mutex_);
  const auto newest = std::find_if(pending_.rbegin(), pending_.rend(),
                                   [&](const Pending& call) { return call.stream == other && call.event != nullptr; });
  if (newest == pending_.rend()) return;
  // HIP refuses to wait for an event whose stream is being captured by now, even if the event has happened.
  if (gpu_->can_query_events() || !has_finished(*newest)) gpu_->wait_for_event(newest->event, stream);
}

uint64_t Tracker::newest_pending() {
  const std::lock_guard lock(mutex_);
  return pending_.empty() ? 0 : pending_.back().number;
}

bool Tracker::is_pending(uint64_t number) {
  poll();
  const std::lock_guard lock(mutex_);
  return !pending_.empty() && calls_.finished() < number;
}

// Recording an event blocks while the GPU's launch queue is full, and the mutex is held meanwhile. That is just what
// happens when a peer has died, so the monitor must go on without the mutex.
std::unique_lock<std::mutex> Tracker::lock_unless_stuck() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  const base::Clock::time_point until = base::Clock::now() + std::chrono::milliseconds(1);
  while (!lock.try_lock() && base::Clock::now() < until) std::this_thread::yield();
  return lock;
}

bool Tracker::has_finished(const Pending& call) const {
  if (call.completion.word != nullptr) return call.completion.is_reached();
  return call.event == nullptr || gpu_->has_happened(call.event);
}

// The caller holds the mutex. Returns whether a call has finished.
bool Tracker::finish_oldest() {
  if (pending_.empty()) return false;
  const Pending oldest = pending_.front();
  if (!has_finished(oldest)) {
    calls_.mark_started(calls_.finished() + 1);
    return false;
  }
  pending_.pop_front();
  if (timer_) timer_->collect();
  if (oldest.event != nullptr) spare_events_.push_back(oldest.event);
  if (oldest.completion.word != nullptr) gpu_->return_word(oldest.completion);
  finished_collectives_.store(oldest.collectives, std::memory_order_relaxed);
  calls_.mark_started(std::min(oldest.number + 1, calls_.queued()));
  calls_.mark_finished(oldest.number);
  return true;
}

uint64_t Tracker::poll() {
  for (size_t i = 0; i < kMostPerPoll; ++i) {
    const std::lock_guard lock(mutex_);
    if (!finish_oldest()) break;
  }
  return finished_collectives_.load();
}

Tracker::Status Tracker::poll_from_monitor() {
  for (size_t i = 0; i < kMostPerPoll; ++i) {
    const std::unique_lock lock = lock_unless_stuck();
    if (!lock || !finish_oldest()) break;
  }
  return {finished_collectives_.load(), replay_marks_ ? replay_marks_->poll() : ReplayMarks::Status()};
}

}  // namespace anyccl::runtime
