#include "runtime/monitor/kernel_watch.hpp"

#include <algorithm>

#include "runtime/gpu/exit.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

using base::Clock;
using device::Problem;
using namespace std::chrono_literals;

// A waiting kernel may be off its GPU or core for several periods, so its last report counts for this long.
constexpr auto kRemembered = 200ms;

static_assert(sizeof(device::Watch) <= Gpu::kPinnedBytes);

template <class Word>
std::atomic_ref<Word> shared(Word& word) {
  return std::atomic_ref<Word>(word);
}

MemberSet members_among(const NodeGroup& node, const std::vector<int>& ranks) {
  MemberSet members;
  for (const int rank : ranks) {
    if (const std::optional<size_t> member = node.member_of(rank)) members.add(*member);
  }
  return members;
}

// A wait that any rank may end is hopeless only when all peers are gone.
MemberSet lost_among(const NodeGroup& node, const std::vector<int>& ranks) {
  const bool any_will_do = std::ranges::count(ranks, device::kAnyRank) != 0 && node.has_all_ranks();
  return any_will_do && node.gone(node.peers()) == node.peers() ? node.peers() : node.gone(members_among(node, ranks));
}

}  // namespace

KernelWatch::KernelWatch(std::shared_ptr<Monitor> monitor, std::shared_ptr<NodeGroup> node, Gpu* gpu,
                         std::optional<HeapLimits> heap)
    : monitor_(std::move(monitor)),
      gpu_(gpu),
      heap_(heap),
      on_host_(gpu == nullptr ? std::make_unique<device::Watch>() : nullptr),
      watch_(gpu == nullptr ? on_host_.get() : static_cast<device::Watch*>(gpu->take_pinned())),
      node_(std::move(node)) {
  check_kernels(Clock::now());  // This sets the deadline before the first kernel can read it.
}

KernelWatch::~KernelWatch() {
  // After a fault, a kernel that has yet to see the abort flag may still be queued, so its memory is not reused.
  if (gpu_ != nullptr && healthy_ && !keeps_memory_) gpu_->return_pinned(watch_);
}

std::shared_ptr<KernelWatch> KernelWatch::start(const std::shared_ptr<Monitor>& monitor,
                                                std::shared_ptr<NodeGroup> node, Gpu* gpu,
                                                std::optional<HeapLimits> heap) {
  if (gpu != nullptr) process_is_exiting();  // The first call registers its exit handler.
  auto watch = std::make_shared<KernelWatch>(monitor, std::move(node), gpu, heap);
  monitor->attach(watch);
  return watch;
}

std::optional<Stall> KernelWatch::inspect(Clock::time_point now) {
  if (gpu_ != nullptr && process_is_exiting()) {
    monitor_->detach(*this);  // The driver is about to free the pinned memory.
    return std::nullopt;
  }
  const std::lock_guard lock(mutex_);
  try {
    if (node_) return check_kernels(now);
  } catch (...) {
    node_->raise(current_failure());
  }
  return std::nullopt;
}

std::optional<Stall> KernelWatch::check_kernels(Clock::time_point now) {
  const auto timeout = std::chrono::nanoseconds(node_->wait_policy().timeout).count();
  shared(watch_->timeout_ns).store(static_cast<uint64_t>(timeout));
  const auto running = std::chrono::nanoseconds(clock_.read(now)).count();
  shared(watch_->clock_ns).store(static_cast<uint64_t>(std::max<int64_t>(running, 1)));
  collect_stalls(now);
  raise_report();
  if (!node_->faulted()) raise_if_peer_is_lost(now);
  if (monitor_->notice().is_over() || monitor_->notice().is_released()) shared(watch_->abort).store(1);

  if (awaited_.empty()) {
    stalled_since_.reset();
    return std::nullopt;
  }
  if (!stalled_since_) stalled_since_ = now;
  return Stall{members_among(*node_, awaited_since({})), *stalled_since_};
}

// A peer is lost if a kernel still says that it waits for it, kLostAfter after the peer was first seen to be gone.
void KernelWatch::raise_if_peer_is_lost(Clock::time_point now) {
  if (lost_to_kernels(now - kRemembered).empty()) return lost_since_.reset();
  if (!lost_since_) lost_since_ = now;
  const MemberSet lost = lost_to_kernels(*lost_since_ + kLostAfter);
  // Without a heap the kernel is a call's, which the message can name.
  if (!lost.empty()) node_->raise(lost_fault(*node_, lost, heap_ ? "a kernel" : ""));
}

// A thread names one rank at a time, so a late rank can hide a dead one that the same step needs. A heap's barrier may
// do without a peer that has left in good order, since that one need only have arrived, or may be outside the team.
MemberSet KernelWatch::lost_to_kernels(Clock::time_point since) const {
  const MemberSet awaited = lost_among(*node_, awaited_since(since));
  if (!awaited.empty() || needed_all_ < since) return awaited;
  MemberSet lost = node_->gone(node_->peers());
  lost.for_each([&](size_t member) {
    if (heap_ && node_->member(member).presence.load() == Presence::left) lost.remove(member);
  });
  return lost;
}

void KernelWatch::collect_stalls(Clock::time_point now) {
  if (shared(watch_->needs_all).load() != 0) {
    shared(watch_->needs_all).store(0);
    needed_all_ = now;
  }
  for (int rank = device::kAnyRank; rank < std::min(node_->info().size, device::kMaxRanks); ++rank) {
    const auto flag = shared(watch_->stalled[1 + rank]);
    if (flag.load() == 0) continue;
    flag.store(0);
    awaited_[rank] = now;
  }
  std::erase_if(awaited_, [&](const auto& entry) { return now - entry.second > kRemembered; });
}

std::vector<int> KernelWatch::awaited_since(Clock::time_point time) const {
  std::vector<int> ranks;
  for (const auto& [rank, last] : awaited_) {
    if (last >= time) ranks.push_back(rank);
  }
  return ranks;
}

void KernelWatch::raise_report() {
  const uint64_t report = shared(watch_->report).load();
  if (report == 0 || node_->faulted()) return;
  node_->raise(fault_for(static_cast<Problem>(report & 0xff), static_cast<int>(report >> 16 & 0xffff) - 1,
                         static_cast<uint32_t>(report >> 32)));
}

Failure KernelWatch::fault_for(Problem problem, int rank, uint32_t detail) {
  const int me = node_->info().rank;
  const auto misuse = [&](const auto&... what) {
    return Failure(ANYCCL_ABORTED, base::concat("the communicator is aborted: a kernel of rank ", me, " ", what...),
                   {me});
  };
  const HeapLimits limits = heap_.value_or(HeapLimits());
  std::string activity;
  switch (problem) {
    case Problem::no_such_rank:
      return misuse("named rank ", static_cast<int32_t>(detail), ", but there are ", node_->info().size);
    case Problem::no_such_signal:
      return misuse("used signal ", detail, ", but the heap has ", limits.signals, "; see its `signals` option");
    case Problem::no_such_barrier:
      return misuse("used barrier ", detail, ", but the heap has ", limits.barriers, "; see its `barriers` option");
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
    case Problem::collective_timeout:
    case Problem::message_timeout:
    case Problem::none:
      break;
  }
  if (rank == device::kAnyRank) {
    return {ANYCCL_TIMEOUT,
            base::concat("rank ", me, " timed out after ", base::to_seconds(node_->wait_policy().timeout), " s in ",
                         activity, ", which does not say from which rank (ANYCCL_TIMEOUT sets the deadline)")};
  }
  // The report names one rank, but the kernel's other threads may have been waiting for others.
  std::vector<int> ranks = awaited_since({});
  ranks.push_back(rank);
  std::vector<int> elsewhere;
  std::ranges::copy_if(ranks, std::back_inserter(elsewhere),
                       [&](int each) { return each >= 0 && !node_->member_of(each); });
  return timeout_fault(*node_, members_among(*node_, ranks), elsewhere, activity);
}

void KernelWatch::poll_errors() {
  const std::lock_guard lock(mutex_);
  if (!node_ || shared(watch_->report).load() == 0) return;
  collect_stalls(Clock::now());
  raise_report();
}

bool KernelWatch::is_held_up() {
  const std::lock_guard lock(mutex_);
  return !awaited_.empty() || (node_ && shared(watch_->report).load() != 0);
}

bool KernelWatch::is_healthy() {
  const std::lock_guard lock(mutex_);
  return node_ ? !node_->faulted() : healthy_;
}

bool KernelWatch::stop() {
  monitor_->detach(*this);
  const std::lock_guard lock(mutex_);
  if (!node_) return healthy_;
  if (gpu_ == nullptr || !process_is_exiting()) {
    raise_report();
    shared(watch_->abort).store(1);
  }
  healthy_ = !node_->faulted();
  node_.reset();
  return healthy_;
}

}  // namespace anyccl::runtime
