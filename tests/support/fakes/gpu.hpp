// A pretend GPU. Its streams are threads, and the host crashes if it touches its memory. The fake CUDA driver and the
// fake HIP runtime each hold one copy of this code.
//
// FAKE_GPU_COUNT (8), FAKE_GPU_CAPABILITY (major * 10 + minor), FAKE_GPU_PROCESSORS (3), FAKE_GPU_THREADS (1 for each
// block), FAKE_GPU_MOST_BLOCKS, FAKE_GPU_FULL, FAKE_GPU_INIT_ERROR, FAKE_GPU_EXPORT_ERROR and FAKE_GPU_PEER_ERROR shape
// it, and links.hpp has more settings. With FAKE_GPU_CORRUPT=N, one bit is wrong in each output of anyccl's own
// collectives on GPU N.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>

#define FAKE_EXPORT extern "C" __attribute__((visibility("default")))

namespace anyccl::fake {

using Task = std::function<void()>;

inline constexpr int kInvalidValue = 1;
inline constexpr int kNoContext = 201;
inline constexpr int kNotReady = 600;

struct IpcHandle {
  std::array<uint64_t, 8> words;
};

// What the fake collective libraries, and tests, need of a GPU.
struct GpuHooks {
  void (*enqueue_on)(int device, void* stream, Task task);
  // Returns the host's address for a range of device memory, or null if the range is not device memory.
  std::byte* (*translate)(const void* pointer, size_t bytes);
  int (*current_device)();
  int (*capability)();
  int (*allocate)(void** pointer, size_t bytes);
  int (*release)(void* pointer);
  size_t (*live_blocks)();
  int (*create_stream)(void** stream, unsigned flags);
  int (*synchronize)(void* stream);
  int (*export_memory)(IpcHandle* handle, void* pointer);
  int (*import_memory)(void** pointer, IpcHandle handle, unsigned flags);
};

const GpuHooks& gpu_hooks();

inline int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

// This is -1 until the thread selects a device.
int& current_device();
inline int gpu_count() { return setting("FAKE_GPU_COUNT", 8); }
int gpu_capability();
extern const int kDefaultCapability;
extern const char* const kModel;

int init(unsigned flags);
int count_devices(int* count);
int get_device(int* device, int ordinal);
int get_name(char* name, int capacity, int device);
int get_capability(int* major, int* minor, int device);
int get_processor_count(int* count);
int get_bus_id(char* text, int capacity, int device);
int synchronize_device();

enum class Memory { unknown, pinned, device, managed };
struct Location {
  Memory kind = Memory::unknown;
  int device = -1;
};
Location locate(const void* pointer);
// Returns where a kernel on the current device ends up with this pointer, or null if it is not into GPU memory.
std::byte* address_for_kernel(const void* pointer);
int allocate(void** pointer, size_t bytes);
int allocate_managed(void** pointer, size_t bytes);
int release(void* pointer);
int allocate_pinned(void** pointer, size_t bytes, unsigned flags);
int copy(void* to, const void* from, size_t bytes, void* stream);
int fill(void* pointer, unsigned char value, size_t bytes, void* stream);
int can_access_peer(int* answer, int device, int peer);
int enable_peer(int peer);
// Exporting replaces the content with junk, so that no code can rely on fresh memory being zero.
int export_memory(IpcHandle* handle, void* pointer);
int import_memory(void** pointer, IpcHandle handle, unsigned flags);
int write_word(void* stream, void* address, uint32_t value);

int create_stream(void** stream, unsigned flags);
int destroy_stream(void* stream);
int query_stream(void* stream);
int is_capturing(void* stream, int* status);
int begin_capture(void* stream, int mode);
int end_capture(void* stream, void** graph);
int instantiate_graph(void** executable, void* graph, unsigned long long flags);
int destroy_graph(void* graph);
int destroy_executable(void* executable);
int launch_graph(void* executable, void* stream);
int get_capture_info(void* stream, int* status, unsigned long long* id, void** graph, void*** last, size_t* count);
int add_capture_dependencies(void* stream, void** nodes, size_t count, unsigned flags);
int change_edges(bool adds, void* const* from, void* const* to, size_t count);
int add_event_node(bool records, void** node, void* graph, void* const* after, size_t count, void* handle);
int add_write_node(void** node, void* graph, void* const* after, size_t count, void* address, uint32_t value);
int exchange_capture_mode(int* mode);

int create_event(void** event, unsigned flags);
int destroy_event(void* event);
int record_event(void* handle, void* stream);
int query_event(void* handle);
int time_between_events(float* milliseconds, void* first, void* second);
// HIP first looks at the stream on which the event was recorded, and ruins a capture that is under way there.
int query_event_through_stream(void* handle);
int wait_for_event(void* stream, void* handle, unsigned flags);

// In kernels.cpp: anyccl's own kernels, compiled as plain C++.
int load_module(void** module, const void* image, bool amd);
int get_function(void** function, void* module, const char* name);
int launch(void* function, unsigned blocks, void* stream, void** parameters);

const char* error_text(int code);

}  // namespace anyccl::fake
