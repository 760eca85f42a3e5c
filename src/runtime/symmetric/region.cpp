#include "runtime/symmetric/region.hpp"

#include <algorithm>
#include <thread>

#include "base/scope_exit.hpp"
#include "base/stopwatch.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

// Ranks that finish together close their imports within this time.
constexpr auto kWaitForImporters = 250ms;

struct DeferredRegion {
  std::shared_ptr<Region> region;
  base::ProcessMark owner;
};

std::vector<DeferredRegion>& deferred_regions() {
  static auto* const regions = new std::vector<DeferredRegion>;
  return *regions;
}

void defer(DeferredRegion entry) {
  const std::lock_guard lock(base::process_mutex());
  deferred_regions().push_back(std::move(entry));
}

}  // namespace

void admit_peer_memory(Gpu& gpu, const std::shared_ptr<const Region>& region) {
  for (const char* peer : region->peers) {
    if (peer != nullptr) gpu.note_peer_memory(peer, region->bytes, region);
  }
}

void release_region(std::shared_ptr<Region> region, bool gpu_is_free) {
  if (!region) return;
  if (!gpu_is_free) return defer({std::move(region), {}});
  for (base::Stopwatch stopwatch; region->is_needed_elsewhere();) {
    if (stopwatch.read() >= kWaitForImporters) return defer({std::move(region), {}});
    std::this_thread::sleep_for(200us);
  }
}

void free_deferred_regions() {
  std::unique_lock lock(base::process_mutex());
  std::vector<DeferredRegion> regions = std::exchange(deferred_regions(), {});
  lock.unlock();
  for (DeferredRegion& entry : regions) {
    if (entry.owner.forked_since() || entry.region->is_needed_elsewhere()) defer(std::move(entry));
  }
}

void initialise_region(const Region& region, Device& device, const WaitPolicy& wait_policy, size_t offset,
                       std::span<const std::byte> content) {
  Gpu* const gpu = device.as_gpu();
  void* const stream = device.create_stream();
  const base::ScopeExit destroy_stream([&] { device.destroy_stream(stream); });
  const Gpu::Scope scope(gpu);
  const auto finish = [&] {
    poll_until(
        wait_policy, "clearing symmetric memory", [&] { return gpu == nullptr || gpu->is_idle(stream); },
        [] { return MissingRanks{"the GPU is stuck in other work"}; });
  };
  if (gpu != nullptr) gpu->clear(region.base, region.bytes, stream);
  finish();  // The copy from pageable memory below would wait for this too, but with no deadline.
  if (!content.empty()) device.copy(region.base + offset, content.data(), content.size(), stream);
  finish();
}

GpuSharing count_gpu_sharing(Agreement& agreement, const Gpu& gpu) {
  struct Place {
    uint64_t host;
    uint64_t gpu;
    uint32_t process;
  };
  const NodeGroup& node = agreement.node();
  const Place mine{node.info().host, gpu.identity(), node.arena()->process()};
  const std::vector<Place> places = agreement.gather([&] { return mine; });
  const auto same_gpu = [](const Place& a, const Place& b) { return a.host == b.host && a.gpu == b.gpu; };
  GpuSharing sharers{.in_process = 0};
  for (const Place& place : places) {
    if (same_gpu(place, mine) && place.process == mine.process) ++sharers.in_process;
    const auto count = std::ranges::count_if(places, [&](const Place& other) { return same_gpu(place, other); });
    sharers.most_anywhere = std::max(sharers.most_anywhere, static_cast<size_t>(count));
  }
  return sharers;
}

}  // namespace anyccl::runtime
