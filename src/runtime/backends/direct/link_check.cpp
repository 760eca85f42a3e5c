// A driver may claim peer access on a host that loses the stores, as one does whose IOMMU or PCIe ACS is set up
// wrongly. The first call would then wait for the whole deadline, and blame a rank. So a barrier is tried at creation.
//
// Its short deadline must not run while a rank is merely late, or its GPU busy. So each rank first waits, under the
// ordinary deadline, until its kernel has ended or says that it is waiting. Once all ranks have agreed on that, every
// kernel has begun, and only the links are left to wait for.
#include "runtime/backends/direct/link_check.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/stopwatch.hpp"
#include "runtime/core/log.hpp"
#include "runtime/core/polling.hpp"
#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime::direct {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitForLinks = 2s;
constexpr auto kWaitForGivingUp = 250ms;

// The barrier has a Watch of its own, because the monitor would turn its failure into a fault. The GPU must be current
// throughout.
class TrialBarrier {
 public:
  explicit TrialBarrier(Gpu& gpu) : gpu_(gpu), watch_(static_cast<device::Watch*>(gpu.take_pinned())) {
    watch_->timeout_ns = UINT64_MAX;
    stream_ = gpu.create_stream();
  }
  TrialBarrier(const TrialBarrier&) = delete;
  TrialBarrier& operator=(const TrialBarrier&) = delete;

  ~TrialBarrier() {
    std::atomic_ref(watch_->abort).store(1);
    try {
      // A kernel that has yet to see the abort flag needs its memory to stay as it is.
      if (await_end(kWaitForGivingUp, [] { return false; })) gpu_.return_pinned(watch_);
    } catch (const std::exception& error) {
      log_line(error.what());
    }
    gpu_.destroy_stream(stream_);
  }

  void launch(const Workspace& workspace, size_t ranks) const {
    const Call barrier{.kind = ANYCCL_BARRIER};
    const KernelPlan plan = plan_for(workspace.tuning(), barrier, ranks, false);
    device::direct::Arguments arguments = workspace.arguments(0, barrier, plan);
    arguments.watch = watch_;
    launch_kernel(gpu_, workspace.kernel(plan.algorithm, is_fast(plan, barrier)), grid_for(plan), &arguments, stream_);
  }

  bool has_ended() const { return gpu_.is_idle(stream_); }

  // Returns whether the kernel has ended.
  template <class Predicate>
  bool await_end(base::Clock::duration at_most, Predicate is_hopeless) const {
    for (base::Stopwatch stopwatch; !has_ended(); std::this_thread::sleep_for(200us)) {
      if (stopwatch.read() >= at_most || is_hopeless()) return false;
    }
    return true;
  }

  // Returns the ranks for which the kernel has said that it waits, since this was last called.
  std::vector<int> take_awaited() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < device::direct::kMostRanks; ++rank) {
      if (std::atomic_ref(watch_->stalled[1 + rank]).exchange(0) != 0) ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  Gpu& gpu_;
  device::Watch* watch_;
  void* stream_ = nullptr;
};

// Threads on one GPU exchange plain pointers, so there is nothing between them that could fail.
bool is_one_context(const NodeGroup& node) {
  bool same = true;
  node.peers().for_each(
      [&](size_t member) { same &= node.shares_process(member) && node.member(member).info.gpu == node.info().gpu; });
  return same;
}

}  // namespace

Topology find_topology(Agreement& agreement, const Gpu& gpu) {
  using BusId = std::array<char, 64>;
  const std::vector<BusId> bus_ids = agreement.gather([&] {
    BusId bus_id{};
    gpu.bus_id().copy(bus_id.data(), bus_id.size());
    return bus_id;
  });
  const std::vector<Topology> rows = agreement.gather([&] {
    Topology row = Topology::shared;
    for (const BusId& peer : bus_ids) row = combine(row, topology_of(link_between(gpu, std::string(text_of(peer)))));
    return row;
  });
  Topology all = Topology::shared;
  for (const Topology row : rows) all = combine(all, row);
  return all;
}

void check_links(Agreement& agreement, Gpu& gpu, const Workspace& workspace) {
  const NodeGroup& node = agreement.node();
  if (is_one_context(node)) return;
  const Gpu::Scope scope(&gpu);
  std::optional<TrialBarrier> barrier;
  // This is a step of its own, because allocating pinned memory may wait for a peer's kernel on the same GPU.
  agreement.run_on_all([&] { barrier.emplace(gpu); });
  agreement.run_on_all([&] {
    barrier->launch(workspace, node.size());
    poll_until(
        node.wait_policy(), "trying the links between the GPUs",
        [&] { return barrier->has_ended() || !barrier->take_awaited().empty() || node.faulted(); },
        [] { return MissingRanks{"the GPU is stuck in other work"}; });
  });
  agreement.run_on_all([&] {
    barrier->take_awaited();
    // In either case, the agreement reports the fault in place of the error below.
    if (barrier->await_end(kWaitForLinks, [&] { return node.faulted() || !node.gone(node.peers()).empty(); })) return;
    const std::vector<int> awaited = barrier->take_awaited();
    fail(ANYCCL_UNAVAILABLE, "the driver claims peer access, but ", gpu.name(), " does not see the stores of ",
         awaited.empty() ? "its peers" : name_ranks(awaited),
         "; check the host's IOMMU and PCIe ACS settings, or use the vendor back end");
  });
}

}  // namespace anyccl::runtime::direct
