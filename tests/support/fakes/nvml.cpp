// The fake libnvidia-ml.so.1. It sees FAKE_NVML_COUNT GPUs, which may be more than the fake CUDA driver does, and
// FAKE_NVML_ERROR keeps it from starting.
#include <array>
#include <cstdlib>
#include <cstring>

#include "support/fakes/gpu.hpp"
#include "support/fakes/links.hpp"

using namespace anyccl::fake;

namespace {

constexpr int kBadArgument = 2;
constexpr int kNotSupported = 5;  // This is a status of a link, and no error.

std::array<char, 64> devices;

int index_of(void* device) { return static_cast<int>(static_cast<char*>(device) - devices.data()); }
unsigned device_count() { return static_cast<unsigned>(setting("FAKE_NVML_COUNT", gpu_count())); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
FAKE_EXPORT int nvmlInit_v2() { return setting("FAKE_NVML_ERROR", 0); }

FAKE_EXPORT int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = device_count();
  return 0;
}

FAKE_EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  if (index >= device_count()) return kBadArgument;
  *device = &devices.at(index);
  return 0;
}

FAKE_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** device) {
  const char* bus = std::strchr(bus_id, ':');
  if (bus == nullptr) return kBadArgument;
  return nvmlDeviceGetHandleByIndex_v2(static_cast<unsigned>(std::strtoul(bus + 1, nullptr, 16)), device);
}

FAKE_EXPORT int nvmlDeviceGetP2PStatus(void* device, void* peer, int capability, int* status) {
  const bool asks_for_nvlink = capability == 2;
  const bool works = !peer_access_is_refused() && (!asks_for_nvlink || has_fast_link(index_of(device), index_of(peer)));
  *status = works ? 0 : kNotSupported;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
