#include "support/fakes/gpu.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/fakes/graph.hpp"
#include "support/fakes/links.hpp"

namespace anyccl::fake {
namespace {

constexpr int kPeerAccessUnsupported = 217;
constexpr int kCaptureUnsupported = 900;
constexpr int kCaptureInvalidated = 901;
constexpr int kCapturedEvent = 907;
using ExecutableGraph = std::vector<std::function<Task()>>;

class Stream {
 public:
  explicit Stream(int owner) : device(owner) {
    std::thread([this] { work(); }).detach();
  }

  void push(Task task) {
    const std::lock_guard lock(mutex_);
    if (capture) return capture->append(task);
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }
  bool idle() {
    const std::lock_guard lock(mutex_);
    return tasks_.empty();
  }
  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return tasks_.empty(); });
  }

  const int device;
  std::unique_ptr<Graph> capture;
  // Other threads read these.
  std::atomic<bool> capturing = false;
  std::atomic<bool> invalidated = false;
  std::atomic<bool> destroyed = false;

 private:
  [[noreturn]] void work() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const Task& task = tasks_.front();
      lock.unlock();
      task();
      lock.lock();
      tasks_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
};

struct Event {
  std::atomic<Stream*> stream = nullptr;
  std::atomic<uint64_t> recorded = 0;
  std::shared_ptr<std::atomic<uint64_t>> reached = std::make_shared<std::atomic<uint64_t>>(0);
  std::shared_ptr<std::atomic<std::chrono::steady_clock::time_point>> time;  // It is null for an event without timing.
};

Task recording(Event& event) {
  return [reached = event.reached, time = event.time, number = ++event.recorded] {
    if (time) time->store(std::chrono::steady_clock::now());
    reached->store(std::max(reached->load(), number));
  };
}

Task awaiting(const Event& event) {
  return [reached = event.reached, number = event.recorded.load()] {
    while (reached->load() < number) std::this_thread::sleep_for(std::chrono::microseconds(50));
  };
}

struct Block {
  size_t bytes;
  std::byte* backing;  // For pinned memory, this is the block itself.
  Location location;
  std::byte* nowhere = nullptr;  // Stores over a broken link end up here.
};

struct Machine {
  std::mutex mutex;
  std::map<const std::byte*, Block> blocks;
  std::map<int, Stream> default_streams;
  std::deque<Stream> streams;
};

Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

Stream& stream_of(void* handle, int device = current_device()) {
  if (handle != nullptr) return *static_cast<Stream*>(handle);
  const std::lock_guard lock(machine().mutex);
  return machine().default_streams.try_emplace(device, device).first->second;
}

// Returns the block that holds a range, and the range's offset in it. The caller holds the machine's mutex.
std::pair<Block*, size_t> block_of(const void* pointer, size_t bytes) {
  auto block = machine().blocks.upper_bound(static_cast<const std::byte*>(pointer));
  if (block == machine().blocks.begin()) return {};
  --block;
  const size_t offset = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(block->first);
  return {offset + bytes <= block->second.bytes ? &block->second : nullptr, offset};
}

std::byte* find(const void* pointer, size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  const auto [block, offset] = block_of(pointer, bytes);
  return block != nullptr ? block->backing + offset : nullptr;
}

std::byte* map(size_t bytes, int protection) {
  return static_cast<std::byte*>(mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

int add_block(void** pointer, size_t bytes, Memory kind) {
  if (current_device() < 0) return kNoContext;
  if (bytes == 0) return kInvalidValue;
  if (bytes > size_t{16} << 30 || setting("FAKE_GPU_FULL", 0) != 0) return 2;
  std::byte* backing = map(bytes, PROT_READ | PROT_WRITE);
  std::byte* address = kind == Memory::device ? map(bytes, PROT_NONE) : backing;
  const std::lock_guard lock(machine().mutex);
  machine().blocks[address] = {bytes, backing, {kind, current_device()}};
  *pointer = address;
  return 0;
}

}  // namespace

int& current_device() {
  thread_local int device = -1;
  return device;
}

int gpu_capability() { return setting("FAKE_GPU_CAPABILITY", kDefaultCapability); }

int init(unsigned /*flags*/) { return gpu_count() == 0 ? 100 : setting("FAKE_GPU_INIT_ERROR", 0); }

int count_devices(int* count) {
  *count = gpu_count();
  return 0;
}

int get_device(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < gpu_count() ? 0 : 101;
}

int get_name(char* name, int capacity, int /*device*/) {
  std::snprintf(name, static_cast<size_t>(capacity), "%s", kModel);
  return 0;
}

int get_capability(int* major, int* minor, int /*device*/) {
  *major = gpu_capability() / 10;
  *minor = gpu_capability() % 10;
  return 0;
}

int get_processor_count(int* count) {
  *count = setting("FAKE_GPU_PROCESSORS", 3);
  return 0;
}

int get_bus_id(char* text, int capacity, int device) {
  std::snprintf(text, static_cast<size_t>(capacity), "0000:%02x:00.0", device);
  return 0;
}

int synchronize_device() {
  std::vector<Stream*> streams;
  {
    const std::lock_guard lock(machine().mutex);
    for (Stream& stream : machine().streams) streams.push_back(&stream);
    for (auto& [device, stream] : machine().default_streams) streams.push_back(&stream);
  }
  for (Stream* stream : streams) {
    if (stream->device == current_device()) stream->synchronize();
  }
  return 0;
}

Location locate(const void* pointer) {
  const std::lock_guard lock(machine().mutex);
  const Block* block = block_of(pointer, 1).first;
  return block != nullptr ? block->location : Location();
}

std::byte* address_for_kernel(const void* pointer) {
  const std::lock_guard lock(machine().mutex);
  const auto [block, offset] = block_of(pointer, 0);
  if (block == nullptr) return nullptr;
  const bool crosses_link = block->location.kind == Memory::device && block->location.device != current_device();
  if (!crosses_link || !peer_access_is_broken()) return block->backing + offset;
  if (block->nowhere == nullptr) block->nowhere = map(block->bytes, PROT_READ | PROT_WRITE);
  return block->nowhere + offset;
}

int allocate(void** pointer, size_t bytes) { return add_block(pointer, bytes, Memory::device); }
int allocate_managed(void** pointer, size_t bytes) { return add_block(pointer, bytes, Memory::managed); }
int allocate_pinned(void** pointer, size_t bytes, unsigned /*flags*/) {
  return add_block(pointer, bytes, Memory::pinned);
}

int release(void* pointer) {
  const std::lock_guard lock(machine().mutex);
  const auto block = machine().blocks.extract(static_cast<std::byte*>(pointer));
  if (block.empty()) return kInvalidValue;
  // A real driver would wait for the GPU here. The fake keeps the backing mapped instead, so queued work stays safe.
  munmap(pointer, block.mapped().bytes);
  return 0;
}

// As on a real GPU, pageable memory is read before the call returns, and a copy into it blocks.
int copy(void* to, const void* from, size_t bytes, void* stream) {
  if (current_device() < 0) return kNoContext;
  std::byte* const target = find(to, bytes);
  const std::byte* source = find(from, bytes);
  if ((target == nullptr && find(to, 1) != nullptr) || (source == nullptr && find(from, 1) != nullptr))
    return kInvalidValue;
  std::shared_ptr<std::vector<std::byte>> staged;
  if (source == nullptr) {
    staged = std::make_shared<std::vector<std::byte>>(static_cast<const std::byte*>(from),
                                                      static_cast<const std::byte*>(from) + bytes);
    source = staged->data();
  }
  stream_of(stream).push([=, keep = staged] { std::memmove(target != nullptr ? target : to, source, bytes); });
  if (target == nullptr) stream_of(stream).synchronize();
  return 0;
}

int fill(void* pointer, unsigned char value, size_t bytes, void* stream) {
  std::byte* const target = find(pointer, bytes);
  if (target == nullptr) return kInvalidValue;
  stream_of(stream).push([=] { std::memset(target, value, bytes); });
  return 0;
}

int can_access_peer(int* answer, int device, int peer) {
  *answer = device != peer && !peer_access_is_refused() ? 1 : 0;
  return 0;
}

int enable_peer(int peer) {
  if (peer != current_device() && peer_access_is_refused()) return kPeerAccessUnsupported;
  return setting("FAKE_GPU_PEER_ERROR", 0);
}

// Maps a memory file over the backing, and puts its descriptor in the handle so that other processes can map it too.
int export_memory(IpcHandle* handle, void* pointer) {
  if (const int error = setting("FAKE_GPU_EXPORT_ERROR", 0)) return error;
  const std::lock_guard lock(machine().mutex);
  const auto block = machine().blocks.find(static_cast<std::byte*>(pointer));
  if (block == machine().blocks.end()) return kInvalidValue;
  const size_t bytes = block->second.bytes;
  std::byte* const backing = block->second.backing;
  const int file = memfd_create("fake-gpu", MFD_CLOEXEC);
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0) return 2;
  if (mmap(backing, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) return 2;
  std::memset(backing, 0xcd, std::min<size_t>(bytes, 1 << 16));
  *handle = {{static_cast<uint64_t>(getpid()), static_cast<uint64_t>(file), bytes,
              static_cast<uint64_t>(block->second.location.device)}};
  return 0;
}

int import_memory(void** pointer, IpcHandle handle, unsigned /*flags*/) {
  if (current_device() < 0 || handle.words[0] == static_cast<uint64_t>(getpid())) return kNoContext;
  const auto owner = static_cast<int>(handle.words[3]);
  if (const int error = enable_peer(owner); error != 0) return error;
  const std::string path = "/proc/" + std::to_string(handle.words[0]) + "/fd/" + std::to_string(handle.words[1]);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return kInvalidValue;
  const size_t bytes = handle.words[2];
  auto* const backing = static_cast<std::byte*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  std::byte* const address = map(bytes, PROT_NONE);
  const std::lock_guard lock(machine().mutex);
  machine().blocks[address] = {bytes, backing, {Memory::device, owner}};
  *pointer = address;
  return 0;
}

int write_word(void* stream, void* address, uint32_t value) {
  auto* word = reinterpret_cast<std::atomic<uint32_t>*>(find(address, sizeof value));
  if (word == nullptr) return kInvalidValue;
  stream_of(stream).push([=] { word->store(value); });
  return 0;
}

int create_stream(void** stream, unsigned /*flags*/) {
  if (current_device() < 0) return kNoContext;
  const std::lock_guard lock(machine().mutex);
  *stream = &machine().streams.emplace_back(current_device());
  return 0;
}

int destroy_stream(void* stream) {
  if (stream == nullptr) return kInvalidValue;
  stream_of(stream).destroyed = true;
  return 0;
}

int query_stream(void* stream) {
  if (current_device() < 0) return kNoContext;
  if (stream_of(stream).capture) return kCaptureUnsupported;
  return stream_of(stream).idle() ? 0 : kNotReady;
}

int is_capturing(void* stream, int* status) {
  if (current_device() < 0) return kNoContext;
  *status = stream_of(stream).capture ? 1 : 0;
  return 0;
}

int begin_capture(void* stream, int /*mode*/) {
  if (stream == nullptr || stream_of(stream).capture) return kCaptureUnsupported;
  stream_of(stream).capture = std::make_unique<Graph>();
  stream_of(stream).capturing = true;
  return 0;
}

int end_capture(void* stream, void** graph) {
  stream_of(stream).capturing = false;
  if (stream_of(stream).invalidated.exchange(false)) {
    stream_of(stream).capture.reset();
    return kCaptureInvalidated;
  }
  *graph = stream_of(stream).capture.release();
  return *graph != nullptr ? 0 : kInvalidValue;
}

int instantiate_graph(void** executable, void* graph, unsigned long long /*flags*/) {
  *executable = new ExecutableGraph(static_cast<Graph*>(graph)->in_order());
  return 0;
}

int destroy_graph(void* graph) {
  delete static_cast<Graph*>(graph);
  return 0;
}

int destroy_executable(void* executable) {
  delete static_cast<ExecutableGraph*>(executable);
  return 0;
}

int launch_graph(void* executable, void* stream) {
  for (const auto& make_task : *static_cast<ExecutableGraph*>(executable)) stream_of(stream).push(make_task());
  return 0;
}

int get_capture_info(void* stream, int* status, unsigned long long* id, void** graph, void*** last, size_t* count) {
  Graph* const captured = stream_of(stream).capture.get();
  *status = captured != nullptr ? 1 : 0;
  if (captured == nullptr) return 0;
  if (id != nullptr) *id = captured->id;
  if (graph != nullptr) *graph = captured;
  if (last != nullptr) *last = reinterpret_cast<void**>(captured->last.data());
  if (count != nullptr) *count = captured->last.size();
  return 0;
}

int add_capture_dependencies(void* stream, void** nodes, size_t count, unsigned flags) {
  if (!stream_of(stream).capture || flags != 0) return kInvalidValue;
  for (size_t i = 0; i < count; ++i) stream_of(stream).capture->last.push_back(static_cast<Node*>(nodes[i]));
  return 0;
}

// An edge must be new to be added, and must exist to be removed.
int change_edges(bool adds, void* const* from, void* const* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    std::vector<Node*>& after = static_cast<Node*>(to[i])->after;
    if (std::erase(after, from[i]) != (adds ? 0 : 1)) return kInvalidValue;
    if (adds) after.push_back(static_cast<Node*>(from[i]));
  }
  return 0;
}

// An event counts as pending from the launch of a graph that records it.
int add_event_node(bool records, void** node, void* graph, void* const* after, size_t count, void* handle) {
  auto* const event = static_cast<Event*>(handle);
  *node = static_cast<Graph*>(graph)->add([=] { return records ? recording(*event) : awaiting(*event); }, after, count);
  return 0;
}

int add_write_node(void** node, void* graph, void* const* after, size_t count, void* address, uint32_t value) {
  auto* word = reinterpret_cast<std::atomic<uint32_t>*>(find(address, sizeof value));
  if (word == nullptr) return kInvalidValue;
  *node = static_cast<Graph*>(graph)->add([=] { return [=] { word->store(value); }; }, after, count);
  return 0;
}

int exchange_capture_mode(int* mode) {
  thread_local int current = 0;
  std::swap(current, *mode);
  return 0;
}

int create_event(void** event, unsigned flags) {
  constexpr unsigned kWithoutTiming = 2;
  if (current_device() < 0) return kNoContext;
  auto* const created = new Event;
  if ((flags & kWithoutTiming) == 0)
    created->time = std::make_shared<std::atomic<std::chrono::steady_clock::time_point>>();
  *event = created;
  return 0;
}

int destroy_event(void* event) {
  delete static_cast<Event*>(event);
  return 0;
}

int record_event(void* handle, void* stream) {
  if (stream_of(stream).capture) return kCaptureUnsupported;  // A captured event could never be queried.
  auto& event = *static_cast<Event*>(handle);
  event.stream = &stream_of(stream);
  stream_of(stream).push(recording(event));
  return 0;
}

int query_event(void* handle) {
  const auto& event = *static_cast<Event*>(handle);
  return event.reached->load() == event.recorded.load() ? 0 : kNotReady;
}

int time_between_events(float* milliseconds, void* first, void* second) {
  constexpr int kInvalidHandle = 400;
  for (void* const handle : {first, second}) {
    const auto& event = *static_cast<Event*>(handle);
    if (!event.time || event.recorded == 0) return kInvalidHandle;
    if (query_event(handle) != 0) return kNotReady;
  }
  const auto between = static_cast<Event*>(second)->time->load() - static_cast<Event*>(first)->time->load();
  *milliseconds = std::chrono::duration<float, std::milli>(between).count();
  return 0;
}

int query_event_through_stream(void* handle) {
  Stream* const stream = static_cast<Event*>(handle)->stream;
  if (stream != nullptr && stream->destroyed) {
    std::fputs("fake HIP: an event query has read a stream that was destroyed\n", stderr);
    std::abort();
  }
  if (stream == nullptr || !stream->capturing) return query_event(handle);
  stream->invalidated = true;
  return kCapturedEvent;
}

int wait_for_event(void* stream, void* handle, unsigned /*flags*/) {
  stream_of(stream).push(awaiting(*static_cast<Event*>(handle)));
  return 0;
}

const char* error_text(int code) {
  if (code == 2) return "out of memory";
  return code == 100 ? "no device is detected" : "fake driver error";
}

const GpuHooks& gpu_hooks() {
  static const GpuHooks kHooks = {
      .enqueue_on = [](int device, void* stream, Task task) { stream_of(stream, device).push(std::move(task)); },
      .translate = find,
      .current_device = [] { return current_device(); },
      .capability = gpu_capability,
      .allocate = allocate,
      .release = release,
      .live_blocks =
          [] {
            const std::lock_guard lock(machine().mutex);
            return machine().blocks.size();
          },
      .create_stream = create_stream,
      .synchronize =
          [](void* stream) {
            stream_of(stream).synchronize();
            return 0;
          },
      .export_memory = export_memory,
      .import_memory = import_memory,
  };
  return kHooks;
}

}  // namespace anyccl::fake
