#include "runtime/gpu/gpu.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "base/hash.hpp"
#include "base/scope_exit.hpp"
#include "runtime/core/failure.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime {

using namespace driver_abi;

Gpu::Gpu(const GpuDriver& driver, int ordinal)
    : driver_(driver),
      calls_(driver.calls()),
      ordinal_(ordinal),
      name_(base::concat(device_prefix(vendor()), ":", ordinal)) {
  driver_.check(calls_.device_get(&handle_, ordinal), "open a GPU");
  std::array<char, 256> model{};
  driver_.check(calls_.device_name(model.data(), static_cast<int>(model.size()) - 1, handle_), "name a GPU");
  model_ = model.data();
  int major = 0;
  int minor = 0;
  driver_.check(calls_.device_capability(&major, &minor, handle_), "tell a GPU's architecture");
  capability_ = major * 10 + minor;
  driver_.check(calls_.device_attribute(&processor_count_,
                                        vendor() == Vendor::nvidia ? kCudaProcessorCount : kHipProcessorCount, handle_),
                "count a GPU's processors");
  std::array<char, 64> bus{};
  driver_.check(calls_.device_bus_id(bus.data(), static_cast<int>(bus.size()) - 1, handle_), "locate a GPU");
  bus_id_ = bus.data();
  identity_ = base::hash_text(bus_id_);
}

// The context is retained only on first use, since it takes hundreds of megabytes on its GPU.
void* Gpu::context() {
  void* context = context_.load(std::memory_order_acquire);
  if (context == nullptr) {
    driver_.check(calls_.context_retain(&context, handle_), "create a context");
    context_.store(context, std::memory_order_release);
  }
  return context;
}

bool Gpu::uses_mps() const {
  int enabled = 0;
  return vendor() == Vendor::nvidia && calls_.device_attribute(&enabled, kCudaMpsEnabled, handle_) == 0 && enabled != 0;
}

void Gpu::select() {
  driver_.check(vendor() == Vendor::nvidia ? calls_.context_set(context()) : calls_.device_select(ordinal_),
                "select a GPU");
}

Gpu::Scope::Scope(Gpu* gpu) {
  if (gpu == nullptr) return;
  const DriverCalls& calls = gpu->calls_;
  if (gpu->vendor() == Vendor::nvidia) {
    gpu->driver_.check(calls.context_get(&previous_context_), "tell the current GPU");
    if (previous_context_ == gpu->context()) return;
    gpu->driver_.check(calls.context_set(gpu->context()), "select a GPU");
    // A thread that had no context keeps this one, as it would with the CUDA runtime. That makes its later calls
    // cheaper, and programs rely on it.
    if (previous_context_ == nullptr) return;
  } else {
    gpu->driver_.check(calls.device_current(&previous_ordinal_), "tell the current GPU");
    if (previous_ordinal_ == gpu->ordinal_) return;
    gpu->driver_.check(calls.device_select(gpu->ordinal_), "select a GPU");
  }
  switched_ = gpu;
}

Gpu::Scope::~Scope() {
  if (switched_ == nullptr) return;
  if (switched_->vendor() == Vendor::nvidia) {
    switched_->calls_.context_set(previous_context_);
  } else {
    switched_->calls_.device_select(previous_ordinal_);
  }
}

template <class Action>
void Gpu::clean_up(Action action) noexcept {
  try {
    const Scope scope(this);
    driver_.check(action(), "release a resource");
  } catch (const std::exception& error) {
    log_line(error.what());
  }
}

void* Gpu::allocate(size_t bytes) {
  const Scope scope(this);
  void* memory = nullptr;
  driver_.check(calls_.allocate(&memory, bytes), base::concat("allocate ", bytes, " bytes on ", name_).c_str());
  return memory;
}

void Gpu::free(void* memory) noexcept {
  clean_up([&] { return calls_.free(memory); });
}

void Gpu::copy(void* to, const void* from, size_t bytes, void* stream) {
  const Scope scope(this);
  driver_.check(vendor() == Vendor::nvidia ? calls_.cuda_copy(to, from, bytes, stream)
                                           : calls_.hip_copy(to, from, bytes, kHipCopyInferred, stream),
                "copy");
}

void* Gpu::create_stream() {
  const Scope scope(this);
  void* stream = nullptr;
  driver_.check(calls_.stream_create(&stream, kStreamNonBlocking), "create a stream");
  return stream;
}

void Gpu::destroy_stream(void* stream) noexcept {
  clean_up([&] { return calls_.stream_destroy(stream); });
}

void Gpu::drain() noexcept {
  clean_up([&] { return vendor() == Vendor::nvidia ? calls_.cuda_synchronize() : calls_.hip_synchronize(); });
}

void Gpu::begin_capture(void* stream) {
  const Scope scope(this);
  driver_.check(calls_.begin_capture(stream, kCaptureThreadLocal), "begin a capture");
}

void* Gpu::end_capture(void* stream) {
  const Scope scope(this);
  void* graph = nullptr;
  driver_.check(calls_.end_capture(stream, &graph), "end a capture");
  void* executable = nullptr;
  const int result = calls_.graph_instantiate(&executable, graph, 0);
  calls_.graph_destroy(graph);
  driver_.check(result, "instantiate a graph");
  return executable;
}

void Gpu::launch_graph(void* graph, void* stream) {
  const Scope scope(this);
  driver_.check(calls_.graph_launch(graph, stream), "launch a graph");
}

void Gpu::destroy_graph(void* graph) {
  clean_up([&] { return calls_.graph_exec_destroy(graph); });
}

void* Gpu::scratch_byte() {
  const std::lock_guard lock(mutex_);
  if (scratch_ == nullptr) scratch_ = allocate(1);
  return scratch_;
}

void* Gpu::take_pinned() {
  const std::lock_guard lock(mutex_);
  if (free_pinned_.empty()) {
    constexpr size_t kAtOnce = 32;
    const Scope scope(this);
    void* slab = nullptr;
    driver_.check(calls_.allocate_mapped(&slab, kAtOnce * kPinnedBytes, kPortableAndMapped), "allocate pinned memory");
    for (size_t i = 0; i < kAtOnce; ++i) free_pinned_.push_back(static_cast<char*>(slab) + i * kPinnedBytes);
  }
  void* memory = free_pinned_.front();
  free_pinned_.pop_front();
  return std::memset(memory, 0, kPinnedBytes);
}

void Gpu::return_pinned(void* memory) {
  const std::lock_guard lock(mutex_);
  free_pinned_.push_back(memory);
}

CompletionWord Gpu::take_word() {
  std::unique_lock lock(mutex_);
  if (const auto found = std::ranges::find_if(free_words_, &CompletionWord::is_reached); found != free_words_.end()) {
    const CompletionWord word = *found;
    free_words_.erase(found);
    return word;
  }
  lock.unlock();
  using Words = std::array<std::atomic<uint32_t>, kPinnedBytes / sizeof(uint32_t)>;
  Words& words = *new (take_pinned()) Words();
  lock.lock();
  for (size_t i = 1; i < words.size(); ++i) free_words_.push_back({&words[i]});
  return {words.data()};
}

void Gpu::return_word(CompletionWord word) {
  const std::lock_guard lock(mutex_);
  free_words_.push_back(word);
}

void Gpu::clear(void* memory, size_t bytes, void* stream) {
  const Scope scope(this);
  driver_.check(calls_.fill(memory, 0, bytes, stream), "clear memory");
}

void Gpu::note_peer_memory(const void* memory, size_t bytes, std::weak_ptr<const void> owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(peer_memory_, [](const PeerMemory& each) { return each.owner.expired(); });
  peer_memory_.push_back({reinterpret_cast<uintptr_t>(memory), bytes, std::move(owner)});
}

bool Gpu::is_peer_memory(const void* pointer) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(peer_memory_, [&](const PeerMemory& each) {
    return reinterpret_cast<uintptr_t>(pointer) - each.first < each.bytes && !each.owner.expired();
  });
}

std::optional<int> Gpu::owner_of(const void* pointer) const {
  if (vendor() == Vendor::nvidia) {
    const auto attribute = [&](int which, int otherwise) {
      int value = 0;
      return calls_.cuda_pointer_attribute(&value, which, pointer) == 0 ? value : otherwise;
    };
    if (attribute(kCudaAttributeMemoryType, 0) != kCudaDeviceMemory) return std::nullopt;
    if (driver_.gpu_count() == 1) return ordinal_;
    const int owner = attribute(kCudaAttributeOrdinal, ordinal_);
    return owner == ordinal_ || attribute(kCudaAttributeIsManaged, 0) != 0 ? ordinal_ : owner;
  }
  HipPointerAttributes attributes = {};
  if (calls_.hip_pointer_attributes(&attributes, pointer) != 0) {
    calls_.hip_clear_error();  // Otherwise the program's next launch would report this error.
    return std::nullopt;
  }
  const bool is_hip6 = driver_.version() >= kFirstHip6Version;
  if (attributes.is_managed != 0 || (is_hip6 && attributes.kind == kHipManagedMemory)) return ordinal_;
  if (attributes.kind != (is_hip6 ? kHipDeviceMemory : kHip5DeviceMemory)) return std::nullopt;
  return attributes.device;
}

bool Gpu::is_idle(void* stream) const {
  const int result = calls_.stream_query(stream);
  if (result != kNotReady) driver_.check(result, "run a stream");
  return result == 0;
}

bool Gpu::is_capturing(void* stream) const {
  int status = 0;
  driver_.check(calls_.stream_is_capturing(stream, &status), "use the stream");
  return status != 0;
}

void Gpu::write_word(std::atomic<uint32_t>* word, uint32_t value, void* stream) const {
  driver_.check(calls_.hip_write(word, static_cast<int>(value), 1, stream), "queue a write");
}

void Gpu::make_wait(void* stream, void* other) const {
  if (stream == other) return;
  void* const event = create_event();
  const base::ScopeExit destroy([&] { destroy_event(event); });
  record_event(event, other);
  wait_for_event(event, stream);
}

void* Gpu::create_event(bool with_timing) const {
  void* event = nullptr;
  driver_.check(calls_.event_create(&event, with_timing ? 0 : kEventWithoutTiming), "create an event");
  return event;
}

std::chrono::nanoseconds Gpu::time_between(void* first, void* second) const {
  float milliseconds = 0;
  driver_.check(calls_.event_elapsed(&milliseconds, first, second), "read the time between two events");
  return std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::duration<float, std::milli>(milliseconds));
}

bool Gpu::has_happened(void* event) const {
  const int result = calls_.event_query(event);
  if (result != kNotReady) driver_.check(result, "run a stream");
  return result == 0;
}

void Gpu::tolerate_captures() const {
  int mode = kCaptureRelaxed;
  calls_.exchange_capture_mode(&mode);
}

}  // namespace anyccl::runtime
