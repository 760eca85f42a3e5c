#include "runtime/symmetric/sentry.hpp"

#include <algorithm>

#include "base/threads.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using device::Problem;
using namespace std::chrono_literals;

constexpr auto kPeriod = 25ms;
// A peer may exit just after its last signal, which a kernel that shares its GPU sees only at its next turn.
constexpr auto kLostAfter = 250ms;
// A waiting kernel may be off its GPU, or its core, for several periods.
constexpr auto kRemembered = 200ms;

static_assert(sizeof(device::Watch) <= Gpu::kPinnedBytes);

template <class Word>
std::atomic_ref<Word> shared(Word& word) {
  return std::atomic_ref<Word>(word);
}

MemberSet members_among(const Team& team, const std::vector<int>& ranks) {
  MemberSet members;
  for (const int rank : ranks) {
    if (const std::optional<size_t> member = team.member_of(rank)) members.add(*member);
  }
  return members;
}

// A wait for any rank is in vain once all are gone.
MemberSet lost_among(const Team& team, const std::vector<int>& ranks) {
  const bool any_will_do = std::ranges::count(ranks, device::kAnyRank) != 0 && team.is_whole();
  return any_will_do && team.gone(team.peers()) == team.peers() ? team.peers() : team.gone(members_among(team, ranks));
}

}  // namespace

Sentry::Sentry(std::shared_ptr<Team> team, Gpu* gpu, Limits limits)
    : gpu_(gpu),
      limits_(limits),
      on_host_(gpu == nullptr ? std::make_unique<device::Watch>() : nullptr),
      watch_(gpu == nullptr ? on_host_.get() : static_cast<device::Watch*>(gpu->take_pinned())),
      team_(std::move(team)) {
  inspect();
}

Sentry::~Sentry() {
  // After a fault, a kernel that has yet to see the abort flag may still be queued.
  if (gpu_ != nullptr && sound_) gpu_->return_pinned(watch_);
}

std::shared_ptr<Sentry> Sentry::start(std::shared_ptr<Team> team, Gpu* gpu, Limits limits) {
  if (gpu != nullptr) process_is_exiting();
  auto sentry = std::make_shared<Sentry>(std::move(team), gpu, limits);
  base::start_background_thread("anyccl-sentry", [sentry] { sentry->run(); });
  return sentry;
}

void Sentry::run() {
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, kPeriod, [&] { return !team_; }) && (gpu_ == nullptr || !process_is_exiting())) {
    try {
      inspect();
    } catch (...) {
      team_->raise(current_failure());
    }
  }
}

void Sentry::inspect() {
  const auto timeout = std::chrono::nanoseconds(team_->patience().timeout).count();
  shared(watch_->timeout_ns).store(static_cast<uint64_t>(timeout));
  const Clock::time_point now = Clock::now();
  collect_stalls(now);
  raise_report();
  if (team_->faulted()) return shared(watch_->abort).store(1);

  if (awaited_.empty()) {
    lost_since_.reset();
    if (std::exchange(stalled_since_, std::nullopt)) team_->show_stall({}, {}, {});
    return;
  }
  if (!stalled_since_) stalled_since_ = now;
  team_->show_stall(members_among(*team_, awaited_since({})), {}, *stalled_since_);

  if (lost_among(*team_, awaited_since({})).empty()) return lost_since_.reset();
  if (!lost_since_) lost_since_ = now;
  const MemberSet lost = lost_among(*team_, awaited_since(*lost_since_ + kLostAfter));
  if (lost.empty()) return;
  team_->raise(lost_fault(*team_, lost, "a kernel"));
  shared(watch_->abort).store(1);
}

void Sentry::collect_stalls(Clock::time_point now) {
  for (int rank = device::kAnyRank; rank < std::min(team_->card().size, device::kMaxRanks); ++rank) {
    const auto flag = shared(watch_->stalled[1 + rank]);
    if (flag.load() == 0) continue;
    flag.store(0);
    awaited_[rank] = now;
  }
  std::erase_if(awaited_, [&](const auto& entry) { return now - entry.second > kRemembered; });
}

std::vector<int> Sentry::awaited_since(Clock::time_point time) const {
  std::vector<int> ranks;
  for (const auto& [rank, last] : awaited_) {
    if (last >= time) ranks.push_back(rank);
  }
  return ranks;
}

void Sentry::raise_report() {
  const uint64_t report = shared(watch_->report).load();
  if (report == 0 || team_->faulted()) return;
  team_->raise(fault_for(static_cast<Problem>(report & 0xff), static_cast<int>(report >> 16 & 0xffff) - 1,
                         static_cast<uint32_t>(report >> 32)));
}

Failure Sentry::fault_for(Problem problem, int rank, uint32_t detail) {
  const int me = team_->card().rank;
  const auto misuse = [&](const auto&... what) {
    return Failure(ANYCCL_ABORTED, base::concat("the communicator is aborted: a kernel of rank ", me, " ", what...),
                   {me});
  };
  std::string activity;
  switch (problem) {
    case Problem::no_such_rank:
      return misuse("named rank ", static_cast<int32_t>(detail), ", but there are ", team_->card().size);
    case Problem::no_such_signal:
      return misuse("used signal ", detail, ", but the heap has ", limits_.signals, "; see its `signals` option");
    case Problem::no_such_barrier:
      return misuse("used barrier ", detail, ", but the heap has ", limits_.barriers, "; see its `barriers` option");
    case Problem::not_symmetric:
      return misuse("passed memory that does not lie in the heap, where symmetric memory belongs");
    case Problem::unreachable:
      return misuse("needs rank ", detail,
                    ", which loads and stores do not reach; that takes the nvshmem provider, and a kernel that links "
                    "NVSHMEM's device library");
    case Problem::concurrent_calls:
      return misuse(
          "ran beside another that was captured on the same stream; replay such graphs one after another, or "
          "capture them on different streams");
    case Problem::signal_timeout:
      activity = base::concat("a kernel's wait for signal ", detail);
      break;
    case Problem::barrier_timeout:
      activity = base::concat("a kernel's barrier ", detail);
      break;
    default:
      break;
  }
  if (rank == device::kAnyRank) {
    return {ANYCCL_TIMEOUT,
            base::concat("rank ", me, " timed out after ", base::to_seconds(team_->patience().timeout), " s in ",
                         activity, ", which does not say from which rank (ANYCCL_TIMEOUT sets the deadline)")};
  }
  // Other threads may have been waiting for other ranks.
  std::vector<int> ranks = awaited_since({});
  ranks.push_back(rank);
  std::vector<int> elsewhere;
  std::ranges::copy_if(ranks, std::back_inserter(elsewhere),
                       [&](int each) { return each >= 0 && !team_->member_of(each); });
  return timeout_fault(*team_, members_among(*team_, ranks), elsewhere, activity);
}

void Sentry::heed_report() {
  const std::lock_guard lock(mutex_);
  if (!team_ || shared(watch_->report).load() == 0) return;
  collect_stalls(Clock::now());
  raise_report();
}

bool Sentry::is_sound() {
  const std::lock_guard lock(mutex_);
  return team_ ? !team_->faulted() : sound_;
}

bool Sentry::stop() {
  const std::lock_guard lock(mutex_);
  if (!team_) return sound_;
  if (gpu_ == nullptr || !process_is_exiting()) {
    raise_report();
    shared(watch_->abort).store(1);
  }
  sound_ = !team_->faulted();
  team_.reset();
  stopped_.notify_all();
  return sound_;
}

}  // namespace anyccl::runtime
