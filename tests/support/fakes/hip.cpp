// The fake libamdhip64.so.6. Threads start on device 0, and ordinary host memory is "unregistered" and no error.
#include <algorithm>
#include <cstdint>

#include "runtime/gpu/driver_abi.hpp"
#include "support/fakes/gpu.hpp"
#include "support/fakes/links.hpp"

using namespace anyccl::fake;

const int anyccl::fake::kDefaultCapability = 95;
const char* const anyccl::fake::kModel = "Fake AMD GPU";

// NOLINTBEGIN(readability-identifier-naming)
FAKE_EXPORT const GpuHooks* fake_hip_hooks() { return &gpu_hooks(); }

FAKE_EXPORT int hipInit(unsigned flags) { return init(flags); }
FAKE_EXPORT int hipGetDeviceCount(int* count) { return count_devices(count); }
FAKE_EXPORT int hipDeviceGet(int* device, int ordinal) { return get_device(device, ordinal); }
FAKE_EXPORT int hipDeviceGetName(char* name, int capacity, int device) { return get_name(name, capacity, device); }
FAKE_EXPORT int hipDeviceComputeCapability(int* major, int* minor, int device) {
  return get_capability(major, minor, device);
}
FAKE_EXPORT int hipFree(void* pointer) { return release(pointer); }
FAKE_EXPORT int hipHostMalloc(void** pointer, size_t bytes, unsigned flags) {
  return allocate_pinned(pointer, bytes, flags);
}
FAKE_EXPORT int hipStreamCreateWithFlags(void** stream, unsigned flags) { return create_stream(stream, flags); }
FAKE_EXPORT int hipStreamDestroy(void* stream) { return destroy_stream(stream); }
FAKE_EXPORT int hipStreamQuery(void* stream) { return query_stream(stream); }
FAKE_EXPORT int hipStreamSynchronize(void* stream) { return gpu_hooks().synchronize(stream); }
FAKE_EXPORT int hipStreamIsCapturing(void* stream, int* status) { return is_capturing(stream, status); }
FAKE_EXPORT int hipStreamBeginCapture(void* stream, int mode) { return begin_capture(stream, mode); }
FAKE_EXPORT int hipStreamEndCapture(void* stream, void** graph) { return end_capture(stream, graph); }
FAKE_EXPORT int hipGraphInstantiateWithFlags(void** out, void* graph, unsigned long long flags) {
  return instantiate_graph(out, graph, flags);
}
FAKE_EXPORT int hipGraphDestroy(void* graph) { return destroy_graph(graph); }
FAKE_EXPORT int hipGraphExecDestroy(void* graph) { return destroy_executable(graph); }
FAKE_EXPORT int hipStreamGetCaptureInfo_v2(void* stream, int* status, unsigned long long* id, void** graph,
                                           void*** last, size_t* count) {
  return get_capture_info(stream, status, id, graph, last, count);
}
FAKE_EXPORT int hipStreamUpdateCaptureDependencies(void* stream, void** nodes, size_t count, unsigned flags) {
  return add_capture_dependencies(stream, nodes, count, flags);
}
FAKE_EXPORT int hipGraphAddDependencies(void* /*graph*/, void* const* from, void* const* to, size_t count) {
  return change_edges(true, from, to, count);
}
FAKE_EXPORT int hipGraphRemoveDependencies(void* /*graph*/, void* const* from, void* const* to, size_t count) {
  return change_edges(false, from, to, count);
}
FAKE_EXPORT int hipGraphAddEventWaitNode(void** node, void* graph, void* const* after, size_t count, void* event) {
  return add_event_node(false, node, graph, after, count, event);
}
FAKE_EXPORT int hipGraphAddEventRecordNode(void** node, void* graph, void* const* after, size_t count, void* event) {
  return add_event_node(true, node, graph, after, count, event);
}
FAKE_EXPORT int hipGraphLaunch(void* graph, void* stream) { return launch_graph(graph, stream); }
FAKE_EXPORT int hipThreadExchangeStreamCaptureMode(int* mode) { return exchange_capture_mode(mode); }
FAKE_EXPORT int hipEventCreateWithFlags(void** event, unsigned flags) { return create_event(event, flags); }
FAKE_EXPORT int hipEventDestroy(void* event) { return destroy_event(event); }
FAKE_EXPORT int hipEventRecord(void* event, void* stream) { return record_event(event, stream); }
FAKE_EXPORT int hipEventElapsedTime(float* time, void* first, void* second) {
  return time_between_events(time, first, second);
}
FAKE_EXPORT int hipEventQuery(void* event) { return query_event_through_stream(event); }
FAKE_EXPORT int hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) { return enable_peer(peer); }
FAKE_EXPORT int hipDeviceCanAccessPeer(int* answer, int device, int peer) {
  return can_access_peer(answer, device, peer);
}
FAKE_EXPORT int hipExtMallocWithFlags(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(pointer, bytes);
}
FAKE_EXPORT int hipDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return attribute == 63 ? get_processor_count(value) : kInvalidValue;
}
FAKE_EXPORT int hipDeviceGetPCIBusId(char* text, int capacity, int device) {
  return get_bus_id(text, capacity, device);
}
FAKE_EXPORT int hipDeviceSynchronize() { return synchronize_device(); }
FAKE_EXPORT int hipMemsetD8Async(void* at, unsigned char value, size_t bytes, void* stream) {
  return fill(at, value, bytes, stream);
}
FAKE_EXPORT int hipStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return wait_for_event(stream, event, flags);
}
FAKE_EXPORT int hipIpcGetMemHandle(IpcHandle* handle, void* pointer) { return export_memory(handle, pointer); }
FAKE_EXPORT int hipIpcOpenMemHandle(void** pointer, IpcHandle handle, unsigned flags) {
  return import_memory(pointer, handle, flags);
}
FAKE_EXPORT int hipIpcCloseMemHandle(void* pointer) { return release(pointer); }
FAKE_EXPORT int hipModuleLoadData(void** module, const void* image) { return load_module(module, image, true); }
FAKE_EXPORT int hipModuleGetFunction(void** function, void* module, const char* name) {
  return get_function(function, module, name);
}
FAKE_EXPORT int hipModuleLaunchKernel(void* function, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                                      unsigned /*threads*/, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                                      void* stream, void** parameters, void** /*extra*/) {
  return launch(function, blocks, stream, parameters);
}
FAKE_EXPORT int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* /*function*/, int threads,
                                                                   size_t /*shared*/) {
  *blocks = 2048 / threads;
  return 0;
}
FAKE_EXPORT int hipGetLastError() { return 0; }
FAKE_EXPORT const char* hipGetErrorString(int code) { return error_text(code); }

FAKE_EXPORT int hipRuntimeGetVersion(int* version) {
  *version = 60342134;
  return 0;
}

FAKE_EXPORT int hipGetDevice(int* device) {
  *device = current_device() = std::max(current_device(), 0);
  return 0;
}

FAKE_EXPORT int hipMalloc(void** pointer, size_t bytes) {
  current_device() = std::max(current_device(), 0);
  return allocate(pointer, bytes);
}

FAKE_EXPORT int hipMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  current_device() = std::max(current_device(), 0);
  return allocate_managed(pointer, bytes);
}

FAKE_EXPORT int hipExtGetLinkTypeAndHopCount(int device, int peer, uint32_t* type, uint32_t* hops) {
  if (device == peer) return kInvalidValue;
  *type = has_fast_link(device, peer) ? 4 : 2;
  *hops = has_fast_link(device, peer) ? 1 : 2;
  return 0;
}

FAKE_EXPORT int hipSetDevice(int device) {
  current_device() = device;
  return 0;
}

FAKE_EXPORT int hipMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void* stream) {
  return kind == 4 ? copy(to, from, bytes, stream) : kInvalidValue;
}

FAKE_EXPORT int hipMemsetD32Async(void* at, int value, size_t count, void* stream) {
  return count == 1 ? write_word(stream, at, static_cast<uint32_t>(value)) : kInvalidValue;
}

FAKE_EXPORT int hipGraphAddMemsetNode(void** node, void* graph, void* const* after, size_t count,
                                      const anyccl::runtime::HipMemset* fill) {
  if (fill->element_bytes != 4 || fill->width != 1 || fill->height != 1) return kInvalidValue;
  return add_write_node(node, graph, after, count, fill->target, fill->value);
}

FAKE_EXPORT int hipPointerGetAttributes(int* attributes, const void* pointer) {
  std::fill_n(attributes, 8, 0);
  const Location location = locate(pointer);
  attributes[0] = static_cast<int>(location.kind);
  attributes[1] = location.device;
  attributes[6] = location.kind == Memory::managed ? 1 : 0;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
