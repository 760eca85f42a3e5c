#include "runtime/monitor/monitor.hpp"

#include <algorithm>

#include "base/threads.hpp"
#include "runtime/monitor/fault_spread.hpp"

namespace anyccl::runtime {

void Monitor::attach(std::shared_ptr<Monitored> work) {
  if (gpu_ != nullptr && !running_.load()) enrol_monitor(shared_from_this());
  const std::lock_guard lock(mutex_);
  if (!running_.load()) base::start_background_thread("anyccl-monitor", [self = shared_from_this()] { self->run(); });
  running_.store(true);
  attached_.push_back(std::move(work));
}

void Monitor::detach(const Monitored& work) {
  std::shared_ptr<Monitored> detached;  // Its destructor must not run under the mutex.
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(attached_, &work, &std::shared_ptr<Monitored>::get);
  if (found == attached_.end()) return;
  detached = std::move(*found);
  attached_.erase(found);
  changed_.notify_all();
}

void Monitor::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

// Unseen work counts only for a program that has set a fault handler, and has so asked to be kept from wrong results.
// Otherwise an idle graph or heap would cost it a communicator that it may count on.
bool Monitor::may_have_work_among(uint64_t calls) const {
  const std::shared_ptr<NodeGroup> node = node_.lock();
  return node && std::ranges::any_of(attached(), [&](const std::shared_ptr<Monitored>& work) {
           if (!work->may_be_spoiled(true)) return false;
           return node->calls().finished() < calls || (notice_.has_handler() && work->runs_unseen());
         });
}

void Monitor::poll_errors() const {
  if (!running_.load()) return;
  for (const std::shared_ptr<Monitored>& work : attached()) work->poll_errors();
}

void Monitor::on_communicator_destroyed() const {
  for (const std::shared_ptr<Monitored>& work : attached()) work->on_communicator_destroyed();
}

std::vector<std::shared_ptr<Monitored>> Monitor::attached() const {
  const std::lock_guard lock(mutex_);
  return attached_;
}

void Monitor::run() {
  std::optional<Gpu::Scope> scope;
  try {
    scope.emplace(gpu_);
    if (gpu_ != nullptr) gpu_->tolerate_captures();
  } catch (...) {
    if (const std::shared_ptr<NodeGroup> node = node_.lock()) node->raise(current_failure());
  }
  do {
    inspect_all();
    if (give_notice()) inspect_all();
  } while (sleep_for_a_period());
}

void Monitor::inspect_all() {
  std::optional<Stall> all;
  for (const std::shared_ptr<Monitored>& work : attached()) {
    const std::optional<Stall> stall = work->inspect(base::Clock::now());
    if (!stall) continue;
    if (!all) all = stall;
    all->awaited |= stall->awaited;
    all->since = std::min(all->since, stall->since);
  }
  if (!std::exchange(stall_published_, all.has_value()) && !all) return;
  // After a fault the last stall stays, so that dumps show whom the rank was waiting for.
  const std::shared_ptr<NodeGroup> node = node_.lock();
  if (!node || node->faulted()) return;
  all ? node->publish_stall(all->awaited, {}, all->since) : node->clear_stall();
}

// Returns true if the notice of a fault has just come to its end.
bool Monitor::give_notice() {
  const std::shared_ptr<NodeGroup> node = node_.lock();
  if (!node || !node->faulted() || notice_.is_over()) return false;
  if (notice_.holds()) {
    return notice_.advance_held(
        *node, [&] { return std::ranges::any_of(attached(), [](const auto& work) { return work->is_held_up(); }); });
  }
  const auto may_be_spoiled = [&](bool may_poll) {
    return std::ranges::any_of(attached(), [&](const auto& work) { return work->may_be_spoiled(may_poll); });
  };
  return notice_.advance(*node, may_be_spoiled, [&] { return spread_fault(*this, *node); });
}

// Returns false if nothing is left to inspect, and the thread must then end.
bool Monitor::sleep_for_a_period() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kMonitorPeriod, [&] { return woken_ || attached_.empty(); });
  woken_ = false;
  // A stall that is still published takes one more inspection to clear.
  running_.store(!attached_.empty() || stall_published_);
  return running_.load();
}

}  // namespace anyccl::runtime
