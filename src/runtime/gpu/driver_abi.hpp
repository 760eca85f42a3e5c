// The CUDA driver's and HIP's calls that anyccl makes, declared here so that building needs no SDK.
// tests/runtime/abi checks these lists against the vendors' headers. Every call returns an int, 0 for success.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// X(field, CUDA name, HIP name, parameters): the calls that have one shape for both vendors.
#define ANYCCL_GPU_CALLS(X)                                                                                            \
  X(init, cuInit, hipInit, (unsigned))                                                                                 \
  X(driver_version, cuDriverGetVersion, hipRuntimeGetVersion, (int*))                                                  \
  X(device_count, cuDeviceGetCount, hipGetDeviceCount, (int*))                                                         \
  X(device_get, cuDeviceGet, hipDeviceGet, (int*, int))                                                                \
  X(device_name, cuDeviceGetName, hipDeviceGetName, (char*, int, int))                                                 \
  X(device_capability, cuDeviceComputeCapability, hipDeviceComputeCapability, (int*, int*, int))                       \
  X(allocate, cuMemAlloc_v2, hipMalloc, (void**, size_t))                                                              \
  X(free, cuMemFree_v2, hipFree, (void*))                                                                              \
  X(allocate_mapped, cuMemHostAlloc, hipHostMalloc, (void**, size_t, unsigned))                                        \
  X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, (void**, unsigned))                                       \
  X(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, (void*))                                                     \
  X(stream_query, cuStreamQuery, hipStreamQuery, (void*))                                                              \
  X(stream_is_capturing, cuStreamIsCapturing, hipStreamIsCapturing, (void*, int*))                                     \
  X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, (void*, int))                                       \
  X(end_capture, cuStreamEndCapture, hipStreamEndCapture, (void*, void**))                                             \
  X(graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, (void**, void*, unsigned long long)) \
  X(graph_destroy, cuGraphDestroy, hipGraphDestroy, (void*))                                                           \
  X(graph_launch, cuGraphLaunch, hipGraphLaunch, (void*, void*))                                                       \
  X(graph_exec_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (void*))                                              \
  X(event_create, cuEventCreate, hipEventCreateWithFlags, (void**, unsigned))                                          \
  X(event_destroy, cuEventDestroy_v2, hipEventDestroy, (void*))                                                        \
  X(event_record, cuEventRecord, hipEventRecord, (void*, void*))                                                       \
  X(event_query, cuEventQuery, hipEventQuery, (void*))                                                                 \
  X(device_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, (int*, int, int))                                   \
  X(device_bus_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char*, int, int))                                       \
  X(fill, cuMemsetD8Async, hipMemsetD8Async, (void*, unsigned char, size_t, void*))                                    \
  X(stream_wait_event, cuStreamWaitEvent, hipStreamWaitEvent, (void*, void*, unsigned))                                \
  X(ipc_export, cuIpcGetMemHandle, hipIpcGetMemHandle, (IpcHandle*, void*))                                            \
  X(ipc_open, cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, (void**, IpcHandle, unsigned))                               \
  X(ipc_close, cuIpcCloseMemHandle, hipIpcCloseMemHandle, (void*))                                                     \
  X(module_load, cuModuleLoadData, hipModuleLoadData, (void**, const void*))                                           \
  X(module_function, cuModuleGetFunction, hipModuleGetFunction, (void**, void*, const char*))                          \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel,                                                                     \
    (void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**))              \
  X(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor,        \
    (int*, void*, int, size_t))                                                                                        \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int*))              \
  X(graph_add_wait, cuGraphAddEventWaitNode, hipGraphAddEventWaitNode, (void**, void*, void* const*, size_t, void*))   \
  X(graph_add_record, cuGraphAddEventRecordNode, hipGraphAddEventRecordNode,                                           \
    (void**, void*, void* const*, size_t, void*))

// CUDA 13's header declares only later versions of these, which drivers before 12.3 or 12.8 lack. All drivers export
// both.
#define ANYCCL_OLDER_GPU_CALLS(X)                                                                                  \
  X(event_elapsed, cuEventElapsedTime, hipEventElapsedTime, (float*, void*, void*))                                \
  X(capture_info, cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,                                           \
    (void*, int*, unsigned long long*, void**, void* const**, size_t*))                                            \
  X(capture_dependencies, cuStreamUpdateCaptureDependencies, hipStreamUpdateCaptureDependencies,                   \
    (void*, void**, size_t, unsigned))                                                                             \
  X(graph_add_edges, cuGraphAddDependencies, hipGraphAddDependencies, (void*, void* const*, void* const*, size_t)) \
  X(graph_remove_edges, cuGraphRemoveDependencies, hipGraphRemoveDependencies,                                     \
    (void*, void* const*, void* const*, size_t))

// X(field, name, parameters)
#define ANYCCL_CUDA_CALLS(X)                                                  \
  X(context_retain, cuDevicePrimaryCtxRetain, (void**, int))                  \
  X(cuda_synchronize, cuCtxSynchronize, ())                                   \
  X(context_get, cuCtxGetCurrent, (void**))                                   \
  X(context_set, cuCtxSetCurrent, (void*))                                    \
  X(cuda_copy, cuMemcpyAsync, (void*, const void*, size_t, void*))            \
  X(cuda_pointer_attribute, cuPointerGetAttribute, (void*, int, const void*)) \
  X(cuda_enable_peer, cuCtxEnablePeerAccess, (void*, unsigned))               \
  X(cuda_error_text, cuGetErrorString, (int, const char**))

// Only the description of links needs these, so a driver may lack them.
#define ANYCCL_OPTIONAL_GPU_CALLS(X) X(can_access_peer, cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, (int*, int, int))
#define ANYCCL_OPTIONAL_HIP_CALLS(X) X(hip_link, hipExtGetLinkTypeAndHopCount, (int, int, uint32_t*, uint32_t*))

// This exists from CUDA 11.8 on.
#define ANYCCL_OPTIONAL_CUDA_CALLS(X) X(cuda_launch, cuLaunchKernelEx, (const CudaLaunch*, void*, void**, void**))

#define ANYCCL_HIP_CALLS(X)                                                                               \
  X(device_current, hipGetDevice, (int*))                                                                 \
  X(hip_synchronize, hipDeviceSynchronize, ())                                                            \
  X(device_select, hipSetDevice, (int))                                                                   \
  X(hip_copy, hipMemcpyAsync, (void*, const void*, size_t, int, void*))                                   \
  X(hip_write, hipMemsetD32Async, (void*, int, size_t, void*))                                            \
  X(hip_pointer_attributes, hipPointerGetAttributes, (HipPointerAttributes*, const void*))                \
  X(hip_enable_peer, hipDeviceEnablePeerAccess, (int, unsigned))                                          \
  X(hip_allocate, hipExtMallocWithFlags, (void**, size_t, unsigned))                                      \
  X(hip_graph_add_memset, hipGraphAddMemsetNode, (void**, void*, void* const*, size_t, const HipMemset*)) \
  X(hip_clear_error, hipGetLastError, ())

namespace anyccl::runtime {

struct IpcHandle {
  std::array<char, 64> bytes;
};

struct CudaLaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct CudaLaunch {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  void* stream;
  CudaLaunchAttribute* attributes;
  unsigned attribute_count;
};

struct HipMemset {
  void* target;
  unsigned element_bytes;
  size_t height;
  size_t pitch;
  unsigned value;
  size_t width;
};

struct HipPointerAttributes {
  int kind;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned flags;
};

// These values are the same for both vendors, unless the name says otherwise.
namespace driver_abi {
inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kCudaStubLibrary = 34;
inline constexpr int kNotReady = 600;
inline constexpr int kPeerAlreadyEnabled = 704;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kCaptureRelaxed = 2;
inline constexpr unsigned kAddCaptureDependencies = 0;
inline constexpr unsigned kIpcEnablesPeers = 1;
inline constexpr int kCudaProcessorCount = 16;
inline constexpr int kCudaMpsEnabled = 133;
inline constexpr int kCudaProgrammaticLaunch = 6;
inline constexpr int kHipProcessorCount = 63;
inline constexpr unsigned kHipUncached = 3;
inline constexpr int kCudaAttributeMemoryType = 2;
inline constexpr int kCudaAttributeIsManaged = 8;
inline constexpr int kCudaAttributeOrdinal = 9;
inline constexpr int kCudaDeviceMemory = 2;
inline constexpr int kHipCopyInferred = 4;
inline constexpr int kHip5DeviceMemory = 1;  // HIP 6 renumbered the kinds.
inline constexpr int kHipDeviceMemory = 2;
inline constexpr int kHipManagedMemory = 3;
inline constexpr uint32_t kHipPcieLink = 2;
inline constexpr uint32_t kHipXgmiLink = 4;
inline constexpr int kFirstHip6Version = 60000000;
}  // namespace driver_abi

// NOLINTBEGIN(bugprone-macro-parentheses)
struct DriverCalls {
#define ANYCCL_SHARED_FIELD(field, cuda_name, hip_name, parameters) int(*field) parameters = nullptr;
#define ANYCCL_OWN_FIELD(field, name, parameters) int(*field) parameters = nullptr;
  ANYCCL_GPU_CALLS(ANYCCL_SHARED_FIELD)
  ANYCCL_OLDER_GPU_CALLS(ANYCCL_SHARED_FIELD)
  ANYCCL_OPTIONAL_GPU_CALLS(ANYCCL_SHARED_FIELD)
  ANYCCL_CUDA_CALLS(ANYCCL_OWN_FIELD)
  ANYCCL_OPTIONAL_CUDA_CALLS(ANYCCL_OWN_FIELD)
  ANYCCL_HIP_CALLS(ANYCCL_OWN_FIELD)
  ANYCCL_OPTIONAL_HIP_CALLS(ANYCCL_OWN_FIELD)
#undef ANYCCL_SHARED_FIELD
#undef ANYCCL_OWN_FIELD
  const char* (*hip_error_text)(int) = nullptr;
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace anyccl::runtime
