#include "runtime/monitor/queue_watch.hpp"

#include "base/fork.hpp"
#include "base/threads.hpp"
#include "runtime/core/log.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

// How long anyccl_comm_destroy waits for queued calls, and then for the library. The rest goes on in the background.
constexpr auto kWaitForCalls = 250ms;
constexpr auto kWaitForClose = 5s;
constexpr auto kWaitForAbort = 1s;

// A program may wait for its last calls through the driver and exit at once. Its peers would then take it for a rank
// that has stopped half-way, unless its record is brought up to date.
void poll_at_exit(const std::shared_ptr<QueueWatch>& queue) {
  struct Entry {
    std::weak_ptr<QueueWatch> queue;
    base::ProcessMark owner;
  };
  static auto* const entries = new std::vector<Entry>;
  const auto poll_all = [] {
    std::unique_lock lock(base::process_mutex());
    const std::vector<Entry> all = *entries;
    lock.unlock();
    for (const Entry& entry : all) {
      if (const std::shared_ptr<QueueWatch> live = entry.owner.forked_since() ? nullptr : entry.queue.lock())
        live->poll_quietly();
    }
  };
  [[maybe_unused]] static const int kRegistered = std::atexit(poll_all);
  Entry added{queue, {}};
  const std::lock_guard lock(base::process_mutex());
  std::erase_if(*entries, [](const Entry& entry) { return entry.queue.expired(); });
  entries->push_back(std::move(added));
}

}  // namespace

QueueWatch::QueueWatch(std::shared_ptr<Monitor> monitor, Gpu* gpu, std::shared_ptr<NodeGroup> node,
                       std::shared_ptr<LibraryComm> library)
    : gpu_(gpu),
      node_(std::move(node)),
      library_(std::move(library)),
      monitor_(std::move(monitor)),
      tracker_(gpu, node_->calls(), node_->timings(), library_ != nullptr),
      comparer_(*node_),
      launch_check_(*node_, comparer_) {}

std::shared_ptr<QueueWatch> QueueWatch::start(std::shared_ptr<Monitor> monitor, Gpu* gpu,
                                              std::shared_ptr<NodeGroup> node, std::shared_ptr<LibraryComm> library) {
  process_is_exiting();  // The first call registers its exit handler.
  auto queue = std::make_shared<QueueWatch>(std::move(monitor), gpu, std::move(node), std::move(library));
  if (gpu != nullptr) poll_at_exit(queue);
  queue->monitor_->attach(queue);
  return queue;
}

void QueueWatch::record_setup_call(const Signature& signature) {
  launch_check_.make_room();
  setup_call_.store(node_->calls().queued() + 1);
  node_->calls().add_collective(signature);
  launch_check_.check(signature, false);
}

std::optional<Stall> QueueWatch::inspect(Clock::time_point now) {
  try {
    // This is read first, so that the check below covers every call that was made before the destruction.
    const bool retiring = retiring_.load();
    if (!process_is_exiting() && !node_->faulted() && !handed_back_.load() && (check_calls(now) || !retiring)) {
      if (!stalled_since_ || now - *stalled_since_ < kMonitorPeriod) return std::nullopt;
      return Stall{suspects(*node_), *stalled_since_};
    }
  } catch (...) {
    if (!process_is_exiting()) node_->raise(current_failure());
  }
  if (process_is_exiting() || !node_->faulted() || monitor_->notice().is_over()) begin_ending();
  return std::nullopt;
}

bool QueueWatch::may_be_spoiled(bool may_poll) {
  if (process_is_exiting()) return false;
  try {
    if (may_poll) tracker_.poll_from_monitor();
  } catch (const std::exception&) {
    return true;
  }
  return launch_check_.has_captured() || node_->calls().finished() < node_->calls().queued();
}

bool QueueWatch::is_held_up() try {
  if (process_is_exiting()) return false;
  const bool may_replay = tracker_.poll_from_monitor().replay.replaying || (runs_unseen() && !tracker_.marks_replays());
  return may_replay || node_->calls().finished() < node_->calls().queued();
} catch (const std::exception&) {
  return true;
}

// Returns whether work is under way, and throws if it has a fault.
bool QueueWatch::check_calls(Clock::time_point now) {
  const Tracker::Status status = tracker_.poll_from_monitor();
  comparer_.compare_all();
  const uint64_t queued = node_->calls().queued();
  const uint64_t finished = node_->calls().finished();
  const uint64_t edges = step_edges_.load();
  const bool only_setup_is_open = queued == finished + 1 && queued == setup_call_.load();
  const bool in_step = edges % 2 == 1;
  const bool busy = status.replay.replaying || in_step || (!only_setup_is_open && finished < queued);
  const uint64_t progress = finished + edges;
  if (!busy || status.replay.moved || std::exchange(last_progress_, progress) != progress) {
    stalled_since_.reset();
    if (!busy) return false;
    ++heartbeat_;
  }
  if (library_) library_->check_async_error();
  if (!stalled_since_) {
    stalled_since_ = now;
    stall_ = base::Stopwatch(now);
  }
  const Clock::duration stalled = stall_.read(now);
  if (stalled >= kLostAfter) {
    // Neither a replay nor a step of the communicator's creation is on record, so they are taken to need all the ranks
    // that they might.
    MemberSet also_needed = status.replay.replaying ? launch_check_.peers_in_graphs() : MemberSet{};
    if (in_step && finished == queued) also_needed = node_->peers();
    const MemberSet lost = lost_and_needed(*node_, status.finished_collectives, also_needed);
    if (!lost.empty()) throw lost_fault(*node_, lost);
  }
  if (stalled < node_->wait_policy().timeout) return true;
  const Failure timeout = timeout_fault(*node_, suspects(*node_));
  const std::lock_guard lock(mutex_);
  throw Failure(timeout.status(), timeout.what() + timeout_hint_, timeout.ranks());
}

void QueueWatch::set_timeout_hint(const std::string& hint) {
  const std::lock_guard lock(mutex_);
  timeout_hint_ = "; " + hint;
}

void QueueWatch::leave_to_program() {
  library_->leave_to_program();
  monitor_->notice().hold();
}

bool QueueWatch::await_calls(Clock::duration at_most) noexcept try {
  // A fault may have left another thread blocked in the driver, with the tracker's mutex.
  if (node_->faulted()) return node_->calls().finished() == node_->calls().queued();
  const Gpu::Scope scope(gpu_);
  std::optional<Gpu::RelaxedCapture> beside_other_captures;
  if (gpu_ != nullptr) beside_other_captures.emplace(*gpu_);
  const uint64_t newest = tracker_.newest_pending();
  for (base::Stopwatch waited; tracker_.is_pending(newest); std::this_thread::sleep_for(50us)) {
    if (node_->faulted() || waited.read() >= at_most) return false;
  }
  return !node_->faulted() || node_->calls().finished() == node_->calls().queued();
} catch (const std::exception&) {
  node_->raise(current_failure());
  return false;
}

void QueueWatch::poll_quietly() noexcept try {
  if (node_->faulted() || node_->calls().finished() == node_->calls().queued()) return;
  const Gpu::Scope scope(gpu_);
  const Gpu::RelaxedCapture beside_other_captures(*gpu_);
  tracker_.poll_from_monitor();
} catch (const std::exception&) {
  return;  // The driver has gone already.
}

void QueueWatch::begin_ending() {
  monitor_->detach(*this);
  if (process_is_exiting()) return enter(State::over);
  enter(State::ending);
  try {
    base::start_background_thread("anyccl-close", [self = shared_from_this()] { self->end(); });
  } catch (const std::exception&) {
    end();  // No thread is to be had, and a blocked monitor is better than kernels that nothing stops.
  }
}

void QueueWatch::end() {
  try {
    const Gpu::Scope scope(gpu_);
    if (gpu_ != nullptr) gpu_->tolerate_captures();
    if (node_->faulted()) {
      node_->dump_once();
      if (library_) library_->abort();
    } else if (library_) {
      library_->close();
    }
    tracker_.release_events();
  } catch (...) {
    node_->raise(current_failure());
  }
  enter(State::over);
}

void QueueWatch::enter(State state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
  changed_.notify_all();
}

void QueueWatch::keep(std::shared_ptr<void> resource) {
  const std::lock_guard lock(mutex_);
  kept_ = std::move(resource);
}

bool QueueWatch::retire() {
  monitor_->notice().release_after({});
  std::unique_lock lock(mutex_);
  if (retiring_.exchange(true)) return state_ == State::over;
  const auto is_ending = [&] { return state_ != State::watching; };
  for (const Clock::time_point until = Clock::now() + kWaitForCalls; !is_ending() && Clock::now() < until;) {
    monitor_->wake();
    changed_.wait_for(lock, 1ms, is_ending);
  }
  const bool owned = !library_ || library_->owned();
  handed_back_.store(!owned);
  monitor_->wake();
  const auto limit = node_->faulted() && owned ? kWaitForAbort : kWaitForClose;
  if ((is_ending() || !owned) && changed_.wait_for(lock, limit, [&] { return state_ == State::over; })) return true;
  log_line("the communicator is still busy, and will be ended in the background");
  return false;
}

}  // namespace anyccl::runtime
