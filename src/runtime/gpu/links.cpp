#include "runtime/gpu/links.hpp"

#include <array>
#include <vector>

#include "base/shared_library.hpp"
#include "runtime/gpu/nvml_abi.hpp"

namespace anyccl::runtime {
namespace {

std::optional<NvmlCalls> start_nvml() {
  std::string error;
  const std::optional<base::SharedLibrary> library = base::SharedLibrary::open("libnvidia-ml.so.1", error);
  if (!library) return std::nullopt;
  NvmlCalls calls;
#define ANYCCL_NEED_NVML(field, name, parameters) \
  if (!library->find(#name, calls.field)) return std::nullopt;
  ANYCCL_NVML_CALLS(ANYCCL_NEED_NVML)
  return calls.init() == 0 ? std::optional(calls) : std::nullopt;
}

// The CUDA driver does not tell NVLink from PCIe. NVML, which is installed with it, does, and it also sees the GPUs
// that CUDA_VISIBLE_DEVICES hides.
const std::optional<NvmlCalls>& nvml() {
  static const std::optional<NvmlCalls> kCalls = start_nvml();
  return kCalls;
}

Link nvml_link(void* device, void* peer) {
  int status = 0;
  if (nvml()->peer_status(device, peer, nvml_abi::kPeerNvlink, &status) == 0 && status == nvml_abi::kPeerStatusOk)
    return {LinkType::nvlink};
  if (nvml()->peer_status(device, peer, nvml_abi::kPeerReads, &status) != 0) return {};
  return {status == nvml_abi::kPeerStatusOk ? LinkType::pcie : LinkType::none};
}

Link nvidia_link(const Gpu& gpu, const std::string& peer_bus_id) {
  void* device = nullptr;
  void* peer = nullptr;
  const bool found = nvml() && nvml()->device_by_bus_id(gpu.bus_id().c_str(), &device) == 0 &&
                     nvml()->device_by_bus_id(peer_bus_id.c_str(), &peer) == 0;
  return found ? nvml_link(device, peer) : Link();
}

Link amd_link(const Gpu& gpu, const Gpu& peer) {
  const DriverCalls& calls = gpu.driver().calls();
  if (calls.hip_link == nullptr) return {};
  uint32_t type = 0;
  uint32_t hops = 0;
  if (calls.hip_link(gpu.ordinal(), peer.ordinal(), &type, &hops) != 0) {
    calls.hip_clear_error();
    return {LinkType::none};
  }
  if (type == driver_abi::kHipXgmiLink) return {LinkType::xgmi, hops};
  return {type == driver_abi::kHipPcieLink ? LinkType::pcie : LinkType::unknown, hops};
}

// `link_of` takes two different indices below `gpus`.
template <class LinkOf>
Topology topology_among(size_t gpus, LinkOf link_of) {
  Topology all = Topology::shared;
  for (size_t first = 0; first < gpus; ++first) {
    for (size_t second = 0; second < first; ++second) all = combine(all, topology_of(link_of(first, second)));
  }
  return all;
}

std::vector<void*> nvml_devices() {
  std::vector<void*> devices;
  unsigned count = 0;
  if (!nvml() || nvml()->device_count(&count) != 0) return devices;
  for (unsigned index = 0; index < count; ++index) {
    if (void* device = nullptr; nvml()->device_by_index(index, &device) == 0) devices.push_back(device);
  }
  return devices;
}

}  // namespace

const char* name_of(LinkType type) {
  constexpr std::array kNames = {"same", "nvlink", "xgmi", "pcie", "none", "unknown"};
  return kNames[static_cast<size_t>(type)];
}

const char* name_of(Topology topology) {
  constexpr std::array kNames = {"shared", "nvlink", "xgmi", "pcie", "none", "mixed", "unknown"};
  return kNames[static_cast<size_t>(topology)];
}

Link link_between(const Gpu& gpu, const std::string& peer_bus_id) {
  if (gpu.bus_id() == peer_bus_id) return {LinkType::same};
  if (gpu.vendor() == Vendor::nvidia) return nvidia_link(gpu, peer_bus_id);
  for (int ordinal = 0; ordinal < gpu.driver().gpu_count(); ++ordinal) {
    if (const Gpu& peer = gpu.driver().gpu(ordinal); peer.bus_id() == peer_bus_id) return amd_link(gpu, peer);
  }
  return {};
}

bool claims_peer_access(const Gpu& gpu, const Gpu& peer) {
  if (&gpu == &peer) return true;
  const auto can_access = gpu.driver().calls().can_access_peer;
  int answer = 0;
  return can_access != nullptr && can_access(&answer, gpu.handle(), peer.handle()) == 0 && answer != 0;
}

Topology topology_of(const Link& link) {
  switch (link.type) {
    case LinkType::same:
      return Topology::shared;
    case LinkType::nvlink:
      return Topology::nvlink;
    case LinkType::xgmi:
      return link.hops.value_or(1) <= 1 ? Topology::xgmi : Topology::mixed;
    case LinkType::pcie:
      return Topology::pcie;
    case LinkType::none:
      return Topology::none;
    case LinkType::unknown:
      break;
  }
  return Topology::unknown;
}

Topology combine(Topology first, Topology second) {
  if (first == Topology::shared || first == second) return second;
  if (second == Topology::shared) return first;
  return first == Topology::unknown || second == Topology::unknown ? Topology::unknown : Topology::mixed;
}

bool links_depend_on_choice(const GpuDriver& driver, size_t count) {
  if (count < 2) return false;
  if (driver.vendor() == Vendor::nvidia) {
    const std::vector<void*> devices = nvml_devices();
    const auto link_of = [&](size_t first, size_t second) { return nvml_link(devices[first], devices[second]); };
    return count < devices.size() && topology_among(devices.size(), link_of) == Topology::mixed;
  }
  const auto gpus = static_cast<size_t>(driver.gpu_count());
  const auto link_of = [&](size_t first, size_t second) {
    return amd_link(driver.gpu(static_cast<int>(first)), driver.gpu(static_cast<int>(second)));
  };
  return count < gpus && topology_among(gpus, link_of) == Topology::mixed;
}

}  // namespace anyccl::runtime
