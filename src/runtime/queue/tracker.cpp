#include "runtime/queue/tracker.hpp"

#include <algorithm>
#include <utility>

namespace anyccl::runtime {
namespace {

// Beyond this, the newest event is recorded again and stands for several calls on its stream.
constexpr size_t kMostPending = 256;

enum ReplayState : uint32_t { kIdle = 0, kRunning = 1, kSeenRunning = 2 };

}  // namespace

Tracker::Tracker(Gpu* gpu, CallRecord& calls)
    : gpu_(gpu),
      calls_(calls),
      replay_word_(gpu != nullptr ? new(gpu->take_pinned()) std::atomic<uint32_t>(0) : nullptr) {}

void Tracker::release_events() {
  if (gpu_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  for (const Pending& pending : std::exchange(pending_, {})) {
    if (pending.event != nullptr) gpu_->destroy_event(pending.event);
  }
  for (void* event : std::exchange(spare_events_, {})) gpu_->destroy_event(event);
  if (!ever_captured_) gpu_->return_pinned(replay_word_);  // A graph may outlive its communicator.
}

Tracker::Ticket Tracker::before(uint64_t number, void* stream, bool reports_stalls) {
  const bool captured = gpu_ != nullptr && gpu_->is_capturing(stream);
  const bool marks_replay = captured && marks_replays_ && !reports_stalls;
  if (marks_replay) {
    ever_captured_ = true;
    gpu_->write_word(replay_word_, kRunning, stream);
  }
  return {number, calls_.collective_count(), stream, captured, marks_replay};
}

void Tracker::after(const Ticket& ticket) {
  if (ticket.marks_replay) gpu_->write_word(replay_word_, kIdle, ticket.stream);
  add(ticket, gpu_ != nullptr && !ticket.captured);
}

void Tracker::after_host_work(uint64_t number) { add({number, calls_.collective_count(), nullptr, false}, false); }

void Tracker::add(const Ticket& ticket, bool on_stream) {
  const std::lock_guard lock(mutex_);
  if (pending_.empty() && !on_stream) {
    finished_collectives_ = ticket.collectives;
    calls_.mark_started(ticket.number);
    calls_.mark_finished(ticket.number);
    return;
  }
  if (on_stream && (pending_.size() < kMostPending || pending_.back().stream != identity_of(ticket.stream)))
    pending_.push_back({0, 0, nullptr, identity_of(ticket.stream)});
  Pending& newest = pending_.back();
  newest.number = ticket.number;
  newest.collectives = ticket.collectives;
  if (!on_stream) return;
  if (newest.event == nullptr) {
    if (spare_events_.empty()) spare_events_.push_back(gpu_->create_event());
    newest.event = spare_events_.back();
    spare_events_.pop_back();
  }
  gpu_->record_event(newest.event, ticket.stream);
}

void Tracker::order_after(const void* other, void* stream) {
  const std::lock_guard lock(mutex_);
  const auto newest = std::ranges::find(pending_.rbegin(), pending_.rend(), other, &Pending::stream);
  if (newest != pending_.rend()) gpu_->wait_for_event(newest->event, stream);
}

bool Tracker::retire_oldest() {
  const std::lock_guard lock(mutex_);
  if (pending_.empty()) return false;
  const Pending oldest = pending_.front();
  if (oldest.event != nullptr && !gpu_->has_happened(oldest.event)) {
    calls_.mark_started(calls_.finished() + 1);
    return false;
  }
  pending_.pop_front();
  if (oldest.event != nullptr) spare_events_.push_back(oldest.event);
  finished_collectives_ = oldest.collectives;
  calls_.mark_started(oldest.number);
  calls_.mark_finished(oldest.number);
  return true;
}

Tracker::Status Tracker::poll(bool watch_replay) {
  for (size_t retired = 0; retired < 16 * kMostPending && retire_oldest();) ++retired;
  Status status;
  if (replay_word_ != nullptr) {
    // The GPU overwrites our mark whenever a captured call starts or ends.
    uint32_t state = kRunning;
    if (watch_replay) {
      status.replay_moved = replay_word_->compare_exchange_strong(state, kSeenRunning);
    } else {
      state = replay_word_->load();
    }
    status.replaying = state != kIdle;
  }
  const std::lock_guard lock(mutex_);
  status.finished_collectives = finished_collectives_;
  return status;
}

}  // namespace anyccl::runtime
