// A driver may claim peer access on a host that loses the stores, as one does whose IOMMU or PCIe ACS is set up
// wrongly. The first call would then wait for the whole deadline, and blame a rank. So a barrier is tried at creation.
//
// Its short deadline must not run while a rank is merely late, or its GPU busy. So each rank first waits, under the
// ordinary deadline, until its kernel has ended or says that it is waiting. Once all ranks have agreed on that, every
// kernel has begun, and only the links are left to wait for.
#include "runtime/backends/direct/link_check.hpp"

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backends/direct/trial_watch.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::direct {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitForLinks = 2s;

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

void check_links(Agreement& agreement, Gpu& gpu, Launcher launcher) {
  const NodeGroup& node = agreement.node();
  if (is_one_context(node)) return;
  const Gpu::Scope scope(&gpu);
  std::optional<TrialWatch> trial;
  // This is a step of its own, because allocating pinned memory may wait for a peer's kernel on the same GPU.
  agreement.run_on_all([&] { trial.emplace(gpu, std::chrono::nanoseconds::max()); });
  agreement.run_on_all([&] {
    launcher.watch = trial->watch();
    launcher.launch_collective({.kind = ANYCCL_BARRIER, .stream = trial->stream()}, 0, {});
    poll_until(
        node.wait_policy(), "trying the links between the GPUs",
        [&] { return gpu.is_idle(trial->stream()) || !trial->take_awaited().empty() || node.faulted(); },
        [] { return MissingRanks{"the GPU is stuck in other work"}; });
  });
  agreement.run_on_all([&] {
    trial->take_awaited();
    // In either case, the agreement reports the fault in place of the error below.
    if (trial->await_idle(kWaitForLinks, [&] { return node.faulted() || !node.gone(node.peers()).empty(); })) return;
    const std::vector<int> awaited = trial->take_awaited();
    fail(ANYCCL_UNAVAILABLE, "the driver claims peer access, but ", gpu.name(), " does not see the stores of ",
         awaited.empty() ? "its peers" : name_ranks(awaited),
         "; check the host's IOMMU and PCIe ACS settings, or use the vendor back end with NCCL_P2P_DISABLE=1");
  });
}

}  // namespace anyccl::runtime::direct
