// The calls of NVML that anyccl makes, declared here so that building needs no SDK. tests/runtime/abi checks them
// against nvml.h. Every call returns an int, 0 for success.
#pragma once

// X(field, name, parameters)
#define ANYCCL_NVML_CALLS(X)                                                   \
  X(init, nvmlInit_v2, ())                                                     \
  X(device_count, nvmlDeviceGetCount_v2, (unsigned*))                          \
  X(device_by_index, nvmlDeviceGetHandleByIndex_v2, (unsigned, void**))        \
  X(device_by_bus_id, nvmlDeviceGetHandleByPciBusId_v2, (const char*, void**)) \
  X(peer_status, nvmlDeviceGetP2PStatus, (void*, void*, int, int*))

namespace anyccl::runtime {

namespace nvml_abi {
inline constexpr int kPeerReads = 0;
inline constexpr int kPeerNvlink = 2;
inline constexpr int kPeerStatusOk = 0;
}  // namespace nvml_abi

// NOLINTBEGIN(bugprone-macro-parentheses)
struct NvmlCalls {
#define ANYCCL_NVML_FIELD(field, name, parameters) int(*field) parameters = nullptr;
  ANYCCL_NVML_CALLS(ANYCCL_NVML_FIELD)
#undef ANYCCL_NVML_FIELD
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace anyccl::runtime
