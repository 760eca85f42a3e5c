#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/gpu/device.hpp"
#include "runtime/gpu/driver.hpp"

namespace anyccl::runtime {

// Returns a value that tells streams apart. Their handles do not, because the handle of the per-thread stream (2 for
// both vendors) names a different stream on each thread.
inline const void* identity_of(void* stream) {
  thread_local const char own = 0;
  return reinterpret_cast<uintptr_t>(stream) == 2 ? &own : stream;
}

// A word of pinned memory through which a stream tells the host how far it has come.
struct CompletionWord {
  std::atomic<uint32_t>* word = nullptr;
  uint32_t awaited = 0;  // The value of the last write that has been queued.

  bool is_reached() const { return word->load() == awaited; }
};

// One GPU of either vendor. On CUDA it uses the primary context, which NCCL and PyTorch share.
class Gpu final : public Device {
 public:
  Gpu(const GpuDriver& driver, int ordinal);

  // Makes a GPU current on this thread for a scope. It does nothing for a null GPU.
  class Scope {
   public:
    explicit Scope(Gpu* gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Gpu* switched_ = nullptr;
    void* previous_context_ = nullptr;
    int previous_ordinal_ = 0;
  };

  // Lets this thread allocate and synchronise for a scope, even while another captures a graph.
  class RelaxedCapture {
   public:
    explicit RelaxedCapture(const Gpu& gpu) : calls_(gpu.calls_) { calls_.exchange_capture_mode(&mode_); }
    RelaxedCapture(const RelaxedCapture&) = delete;
    RelaxedCapture& operator=(const RelaxedCapture&) = delete;
    ~RelaxedCapture() { calls_.exchange_capture_mode(&mode_); }

   private:
    const DriverCalls& calls_;
    int mode_ = driver_abi::kCaptureRelaxed;
  };

  const std::string& name() const override { return name_; }
  Gpu* as_gpu() override { return this; }
  Vendor vendor() const { return driver_.vendor(); }
  int ordinal() const { return ordinal_; }
  // The driver's own name for the GPU: a CUdevice or a hipDevice_t.
  int handle() const { return handle_; }
  const std::string& model() const { return model_; }
  // Ten times the major version plus the minor one, such as 90 for sm_90 and 94 for gfx942.
  int capability() const { return capability_; }

  int processor_count() const { return processor_count_; }
  // Whether NVIDIA's Multi-Process Service lets the kernels of several processes run at once.
  bool uses_mps() const;
  // The PCI address, and a number made from it. Both are the same for one GPU in all processes of a host.
  const std::string& bus_id() const { return bus_id_; }
  uint64_t identity() const { return identity_; }
  const GpuDriver& driver() const { return driver_; }
  void* context();
  // Makes the GPU current on this thread, and leaves it so.
  void select();

  void* allocate(size_t bytes) override;
  void free(void* memory) noexcept override;
  void copy(void* to, const void* from, size_t bytes, void* stream) override;
  void* create_stream() override;
  void destroy_stream(void* stream) noexcept override;

  // Waits for all of this process's work on the GPU, as freeing memory does.
  void drain() noexcept;

  void begin_capture(void* stream);
  void* end_capture(void* stream);
  void launch_graph(void* graph, void* stream);
  void destroy_graph(void* graph);

  // GPU memory whose content never matters. It is never freed, because that would wait for the GPU.
  void* scratch_byte();
  // take_pinned() gives this much zeroed host memory that the GPU can reach. It comes from a pool, because freeing such
  // memory waits for the GPU.
  static constexpr size_t kPinnedBytes = 2048;
  void* take_pinned();
  void return_pinned(void* memory);
  // A word may be returned while a write to it is still queued. It is not given out again before that has happened.
  CompletionWord take_word();
  void return_word(CompletionWord word);
  void clear(void* memory, size_t bytes, void* stream);

  // Notes that kernels on this GPU may use `bytes` of another GPU's memory, for as long as `owner` lives.
  void note_peer_memory(const void* memory, size_t bytes, std::weak_ptr<const void> owner);
  bool is_peer_memory(const void* pointer);

  // The remaining functions are on hot paths, so they leave it to the caller to hold a Scope.
  //
  // Returns the ordinal of the GPU that has this memory, or nothing if none has. Managed memory moves to wherever it is
  // used, and so counts as this GPU's.
  std::optional<int> owner_of(const void* pointer) const;
  bool is_idle(void* stream) const;
  bool is_capturing(void* stream) const;
  // Only HIP needs this, in place of events.
  void write_word(std::atomic<uint32_t>* word, uint32_t value, void* stream) const;
  // Makes `stream` wait for the work that is now on `other`.
  void make_wait(void* stream, void* other) const;
  void* create_event(bool with_timing = false) const;
  // Both events must have timing, and must have happened.
  std::chrono::nanoseconds time_between(void* first, void* second) const;
  void destroy_event(void* event) const noexcept { calls_.event_destroy(event); }
  void record_event(void* event, void* stream) const {
    driver_.check(calls_.event_record(event, stream), "record an event");
  }
  void wait_for_event(void* event, void* stream) const {
    driver_.check(calls_.stream_wait_event(stream, event, 0), "order two streams");
  }
  // HIP's query of an event reads the stream on which it was recorded, even if that has been destroyed. If the stream
  // is being captured by then, the query also ruins the capture. So on HIP, a CompletionWord must take the event's
  // place.
  bool can_query_events() const { return vendor() == Vendor::nvidia; }
  bool has_happened(void* event) const;
  // Lets this thread query events while another captures a graph.
  void tolerate_captures() const;

 private:
  struct PeerMemory {
    uintptr_t first;
    size_t bytes;
    std::weak_ptr<const void> owner;
  };

  template <class Action>
  void clean_up(Action action) noexcept;

  const GpuDriver& driver_;
  const DriverCalls& calls_;
  int ordinal_;
  int handle_ = 0;
  std::string name_;
  std::string model_;
  std::string bus_id_;
  int capability_ = 0;
  int processor_count_ = 0;
  uint64_t identity_ = 0;
  std::atomic<void*> context_ = nullptr;
  std::mutex mutex_;
  void* scratch_ = nullptr;
  std::deque<void*> free_pinned_;
  std::deque<CompletionWord> free_words_;
  std::vector<PeerMemory> peer_memory_;
};

}  // namespace anyccl::runtime
