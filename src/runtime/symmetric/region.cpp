#include "runtime/symmetric/region.hpp"

#include <algorithm>
#include <thread>

#include "base/scope_exit.hpp"
#include "runtime/progress/polling.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

// Ranks that finish together let go within this.
constexpr auto kWaitForImporters = 250ms;

struct Parked {
  std::shared_ptr<Region> region;
  base::ProcessMark owner;
};

std::vector<Parked>& parked() {
  static auto* const regions = new std::vector<Parked>;
  return *regions;
}

void park(Parked entry) {
  const std::lock_guard lock(base::process_mutex());
  parked().push_back(std::move(entry));
}

}  // namespace

void release_region(std::shared_ptr<Region> region, bool gpu_is_free) {
  if (!region) return;
  if (!gpu_is_free) return park({std::move(region), {}});
  const base::Clock::time_point until = base::Clock::now() + kWaitForImporters;
  while (region->is_needed_elsewhere()) {
    if (base::Clock::now() >= until) return park({std::move(region), {}});
    std::this_thread::sleep_for(200us);
  }
}

void free_parked_regions() {
  std::unique_lock lock(base::process_mutex());
  std::vector<Parked> regions = std::exchange(parked(), {});
  lock.unlock();
  for (Parked& entry : regions) {
    if (entry.owner.forked_since() || entry.region->is_needed_elsewhere()) park(std::move(entry));
  }
}

void initialise_region(const Region& region, Device& device, const Patience& patience, size_t offset,
                       std::span<const std::byte> content) {
  Gpu* const gpu = device.as_gpu();
  void* const stream = device.create_stream();
  const base::ScopeExit destroy_stream([&] { device.destroy_stream(stream); });
  const Gpu::Scope scope(gpu);
  const auto finish = [&] {
    poll_until(
        patience, "clearing symmetric memory", [&] { return gpu == nullptr || gpu->is_idle(stream); },
        [] { return Absence{"the GPU is stuck in other work"}; });
  };
  if (gpu != nullptr) gpu->clear(region.base, region.bytes, stream);
  finish();  // A copy from pageable memory would wait too, but with no deadline.
  if (!content.empty()) device.copy(region.base + offset, content.data(), content.size(), stream);
  finish();
}

Sharers count_sharers(Agreement& agreement, const Gpu& gpu) {
  struct Place {
    uint64_t host;
    uint64_t gpu;
    uint32_t process;
  };
  const Team& team = agreement.team();
  const Place mine{team.card().host, gpu.identity(), team.arena()->process()};
  const std::vector<Place> places = agreement.gather([&] { return mine; });
  const auto same_gpu = [](const Place& a, const Place& b) { return a.host == b.host && a.gpu == b.gpu; };
  Sharers sharers{.in_process = 0};
  for (const Place& place : places) {
    if (same_gpu(place, mine) && place.process == mine.process) ++sharers.in_process;
    const auto count = std::ranges::count_if(places, [&](const Place& other) { return same_gpu(place, other); });
    sharers.most_anywhere = std::max(sharers.most_anywhere, static_cast<size_t>(count));
  }
  return sharers;
}

}  // namespace anyccl::runtime
