#include "runtime/queue/watchdog.hpp"

#include "base/threads.hpp"
#include "runtime/comm/log.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using namespace std::chrono_literals;

constexpr auto kPeriod = 25ms;
// A peer may exit just after its last call, while ours is still finishing.
constexpr auto kLostAfter = 250ms;
// How long anyccl_comm_destroy waits for queued calls, and then for the library, before it leaves them to the thread.
constexpr auto kWaitForCalls = 250ms;
constexpr auto kWaitForClose = 5s;
constexpr auto kWaitForAbort = 1s;

}  // namespace

Watchdog::Watchdog(Gpu* gpu, std::shared_ptr<Team> team, std::shared_ptr<Engine> engine)
    : gpu_(gpu), team_(std::move(team)), engine_(std::move(engine)), tracker_(gpu, team_->calls()), comparer_(*team_) {}

std::shared_ptr<Watchdog> Watchdog::start(Gpu* gpu, std::shared_ptr<Team> team, std::shared_ptr<Engine> engine) {
  process_is_exiting();
  auto watchdog = std::make_shared<Watchdog>(gpu, std::move(team), std::move(engine));
  base::start_background_thread("anyccl-watchdog", [watchdog] { watchdog->run(); });
  return watchdog;
}

void Watchdog::run() {
  try {
    const Gpu::Scope scope(gpu_);
    if (gpu_ != nullptr) gpu_->tolerate_captures();
    watch();
    if (process_is_exiting()) return enter(Stage::over);
    enter(Stage::ending);
    if (team_->faulted()) {
      team_->dump_once();
      if (engine_) engine_->abort();
    } else if (engine_) {
      engine_->close();
    }
    tracker_.release_events();
  } catch (...) {
    team_->raise(current_failure());
  }
  enter(Stage::over);
}

void Watchdog::watch() {
  for (bool retiring = false; !process_is_exiting() && !team_->faulted() && !letting_go_.load();) {
    try {
      if (!inspect() && retiring) return;
    } catch (...) {
      if (!process_is_exiting()) team_->raise(current_failure());
      return;
    }
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, retiring ? 1ms : kPeriod, [&] { return retiring_ != retiring; });
    retiring = retiring_;
  }
}

// Returns whether work is under way. Throws a fault.
bool Watchdog::inspect() {
  const Tracker::Status status = tracker_.poll(true);
  comparer_.compare_all();
  const uint64_t finished = team_->calls().finished();
  const bool busy = status.replaying || finished < team_->calls().queued();
  const Clock::time_point now = Clock::now();
  if (!busy || status.replay_moved || std::exchange(last_finished_, finished) != finished) {
    if (std::exchange(stalled_since_, std::nullopt)) team_->show_stall({}, {}, {});
    if (!busy) return false;
    ++heartbeat_;
  }
  if (engine_) engine_->check_async_error();
  if (!stalled_since_) stalled_since_ = now;
  const Clock::duration stalled = now - *stalled_since_;
  if (stalled >= kPeriod) team_->show_stall(suspects(*team_), {}, *stalled_since_);
  if (stalled >= kLostAfter) {
    const MemberSet lost = lost_and_needed(*team_, status.finished_collectives, status.replaying);
    if (!lost.empty()) throw lost_fault(*team_, lost);
  }
  if (stalled >= team_->patience().timeout) throw timeout_fault(*team_, suspects(*team_));
  return true;
}

void Watchdog::enter(Stage stage) {
  const std::lock_guard lock(mutex_);
  stage_ = stage;
  changed_.notify_all();
}

void Watchdog::keep(std::shared_ptr<void> resource) {
  const std::lock_guard lock(mutex_);
  kept_ = std::move(resource);
}

bool Watchdog::retire() {
  std::unique_lock lock(mutex_);
  if (std::exchange(retiring_, true)) return stage_ == Stage::over;
  changed_.notify_all();
  const bool is_ending = changed_.wait_for(lock, kWaitForCalls, [&] { return stage_ != Stage::watching; });
  const bool owned = !engine_ || engine_->owned();
  letting_go_.store(!owned);
  const auto limit = team_->faulted() && owned ? kWaitForAbort : kWaitForClose;
  if ((is_ending || !owned) && changed_.wait_for(lock, limit, [&] { return stage_ == Stage::over; })) return true;
  log_line("the communicator is still busy, and will be ended in the background");
  return false;
}

}  // namespace anyccl::runtime
