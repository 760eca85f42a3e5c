// The fake libcuda.so.1. A thread has no context until it sets one.
#include <array>

#include "support/fakes/gpu.hpp"

using namespace anyccl::fake;

const int anyccl::fake::kDefaultCapability = 90;
const char* const anyccl::fake::kModel = "Fake NVIDIA GPU";

namespace {

std::array<char, 64> contexts;

int device_with(void* context) {
  return context == nullptr ? -1 : static_cast<int>(static_cast<char*>(context) - contexts.data());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
FAKE_EXPORT const GpuHooks* fake_cuda_hooks() { return &gpu_hooks(); }

FAKE_EXPORT int cuInit(unsigned flags) { return init(flags); }
FAKE_EXPORT int cuDeviceGetCount(int* count) { return count_devices(count); }
FAKE_EXPORT int cuDeviceGet(int* device, int ordinal) { return get_device(device, ordinal); }
FAKE_EXPORT int cuDeviceGetName(char* name, int capacity, int device) { return get_name(name, capacity, device); }
FAKE_EXPORT int cuDeviceComputeCapability(int* major, int* minor, int device) {
  return get_capability(major, minor, device);
}
FAKE_EXPORT int cuMemAlloc_v2(void** pointer, size_t bytes) { return allocate(pointer, bytes); }
FAKE_EXPORT int cuMemAllocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate_managed(pointer, bytes);
}
FAKE_EXPORT int cuMemFree_v2(void* pointer) { return release(pointer); }
FAKE_EXPORT int cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return allocate_pinned(pointer, bytes, flags);
}
FAKE_EXPORT int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return copy(to, from, bytes, stream);
}
FAKE_EXPORT int cuStreamCreate(void** stream, unsigned flags) { return create_stream(stream, flags); }
FAKE_EXPORT int cuStreamDestroy_v2(void* stream) { return destroy_stream(stream); }
FAKE_EXPORT int cuStreamQuery(void* stream) { return query_stream(stream); }
FAKE_EXPORT int cuStreamSynchronize(void* stream) { return gpu_hooks().synchronize(stream); }
FAKE_EXPORT int cuStreamIsCapturing(void* stream, int* status) { return is_capturing(stream, status); }
FAKE_EXPORT int cuStreamBeginCapture_v2(void* stream, int mode) { return begin_capture(stream, mode); }
FAKE_EXPORT int cuStreamEndCapture(void* stream, void** graph) { return end_capture(stream, graph); }
FAKE_EXPORT int cuGraphInstantiateWithFlags(void** out, void* graph, unsigned long long flags) {
  return instantiate_graph(out, graph, flags);
}
FAKE_EXPORT int cuGraphDestroy(void* graph) { return destroy_graph(graph); }
FAKE_EXPORT int cuGraphExecDestroy(void* graph) { return destroy_executable(graph); }
FAKE_EXPORT int cuStreamGetCaptureInfo_v2(void* stream, int* status, unsigned long long* id, void** graph, void*** last,
                                          size_t* count) {
  return get_capture_info(stream, status, id, graph, last, count);
}
FAKE_EXPORT int cuStreamUpdateCaptureDependencies(void* stream, void** nodes, size_t count, unsigned flags) {
  return add_capture_dependencies(stream, nodes, count, flags);
}
FAKE_EXPORT int cuGraphAddDependencies(void* /*graph*/, void* const* from, void* const* to, size_t count) {
  return change_edges(true, from, to, count);
}
FAKE_EXPORT int cuGraphRemoveDependencies(void* /*graph*/, void* const* from, void* const* to, size_t count) {
  return change_edges(false, from, to, count);
}
FAKE_EXPORT int cuGraphAddEventWaitNode(void** node, void* graph, void* const* after, size_t count, void* event) {
  return add_event_node(false, node, graph, after, count, event);
}
FAKE_EXPORT int cuGraphAddEventRecordNode(void** node, void* graph, void* const* after, size_t count, void* event) {
  return add_event_node(true, node, graph, after, count, event);
}
FAKE_EXPORT int cuGraphLaunch(void* graph, void* stream) { return launch_graph(graph, stream); }
FAKE_EXPORT int cuThreadExchangeStreamCaptureMode(int* mode) { return exchange_capture_mode(mode); }
FAKE_EXPORT int cuEventCreate(void** event, unsigned flags) { return create_event(event, flags); }
FAKE_EXPORT int cuEventDestroy_v2(void* event) { return destroy_event(event); }
FAKE_EXPORT int cuEventRecord(void* event, void* stream) { return record_event(event, stream); }
FAKE_EXPORT int cuEventElapsedTime(float* time, void* first, void* second) {
  return time_between_events(time, first, second);
}
FAKE_EXPORT int cuEventQuery(void* event) { return query_event(event); }
FAKE_EXPORT int cuCtxEnablePeerAccess(void* context, unsigned /*flags*/) { return enable_peer(device_with(context)); }
FAKE_EXPORT int cuDeviceCanAccessPeer(int* answer, int device, int peer) {
  return can_access_peer(answer, device, peer);
}
FAKE_EXPORT int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return attribute == 16 ? get_processor_count(value) : kInvalidValue;
}
FAKE_EXPORT int cuDeviceGetPCIBusId(char* text, int capacity, int device) { return get_bus_id(text, capacity, device); }
FAKE_EXPORT int cuCtxSynchronize() { return synchronize_device(); }
FAKE_EXPORT int cuMemsetD8Async(void* at, unsigned char value, size_t bytes, void* stream) {
  return fill(at, value, bytes, stream);
}
FAKE_EXPORT int cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return wait_for_event(stream, event, flags);
}
FAKE_EXPORT int cuIpcGetMemHandle(IpcHandle* handle, void* pointer) { return export_memory(handle, pointer); }
FAKE_EXPORT int cuIpcOpenMemHandle_v2(void** pointer, IpcHandle handle, unsigned flags) {
  return import_memory(pointer, handle, flags);
}
FAKE_EXPORT int cuIpcCloseMemHandle(void* pointer) { return release(pointer); }
FAKE_EXPORT int cuModuleLoadData(void** module, const void* image) { return load_module(module, image, false); }
FAKE_EXPORT int cuModuleGetFunction(void** function, void* module, const char* name) {
  return get_function(function, module, name);
}
FAKE_EXPORT int cuLaunchKernel(void* function, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned /*threads*/,
                               unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, void* stream, void** parameters,
                               void** /*extra*/) {
  return launch(function, blocks, stream, parameters);
}
FAKE_EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* /*function*/, int threads,
                                                            size_t /*shared*/) {
  *blocks = 2048 / threads;
  return 0;
}

FAKE_EXPORT int cuDriverGetVersion(int* version) {
  *version = 12080;
  return 0;
}

FAKE_EXPORT int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &contexts.at(static_cast<size_t>(device));
  return 0;
}

FAKE_EXPORT int cuCtxGetCurrent(void** context) {
  *context = current_device() < 0 ? nullptr : &contexts.at(static_cast<size_t>(current_device()));
  return 0;
}

FAKE_EXPORT int cuCtxSetCurrent(void* context) {
  current_device() = device_with(context);
  return 0;
}

FAKE_EXPORT int cuPointerGetAttribute(void* value, int attribute, const void* pointer) {
  const Location location = locate(pointer);
  if (location.kind == Memory::unknown) return kInvalidValue;
  int& answer = *static_cast<int*>(value);
  switch (attribute) {
    case 2:
      answer = location.kind == Memory::pinned ? 1 : 2;
      return 0;
    case 8:
      answer = location.kind == Memory::managed ? 1 : 0;
      return 0;
    case 9:
      answer = location.device;
      return 0;
    default:
      return kInvalidValue;
  }
}

FAKE_EXPORT int cuGetErrorString(int code, const char** text) {
  *text = error_text(code);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
