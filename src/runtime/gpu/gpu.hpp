#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/gpu/device.hpp"
#include "runtime/gpu/driver.hpp"

namespace anyccl::runtime {

// One GPU of either vendor. On CUDA it uses the primary context, which NCCL and PyTorch share.
class Gpu final : public Device {
 public:
  Gpu(const GpuDriver& driver, int ordinal);

  // Makes a GPU current on this thread for a scope. Null does nothing.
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

  const std::string& name() const override { return name_; }
  Gpu* as_gpu() override { return this; }
  Vendor vendor() const { return driver_.vendor(); }
  int ordinal() const { return ordinal_; }
  const std::string& model() const { return model_; }
  // Major * 10 + minor: 90 for sm_90, 94 for gfx942.
  int capability() const { return capability_; }

  void* allocate(size_t bytes) override;
  void free(void* memory) noexcept override;
  void copy(void* to, const void* from, size_t bytes, void* stream) override;
  void* create_stream() override;
  void destroy_stream(void* stream) noexcept override;

  void begin_capture(void* stream);
  void* end_capture(void* stream);
  void launch_graph(void* graph, void* stream);
  void destroy_graph(void* graph);

  // GPU memory whose content never matters. It is never freed, because that would wait for the GPU.
  void* scratch_byte();
  // A word of host memory that streams can write. They are pooled, because freeing such memory waits for the GPU.
  std::atomic<uint32_t>* take_word();
  void return_word(std::atomic<uint32_t>* word);

  // The rest are on hot paths, and leave it to the caller to hold a Scope.
  bool holds(const void* pointer) const;
  bool is_idle(void* stream) const;
  bool is_capturing(void* stream) const;
  void write_word(std::atomic<uint32_t>* word, uint32_t value, void* stream) const;
  void* create_event() const;
  void destroy_event(void* event) const noexcept { calls_.event_destroy(event); }
  void record_event(void* event, void* stream) const {
    driver_.check(calls_.event_record(event, stream), "record an event");
  }
  bool has_happened(void* event) const;
  // Lets this thread query events while another captures a graph.
  void tolerate_captures() const;

 private:
  void* context();
  template <class Action>
  void clean_up(Action action) noexcept;

  const GpuDriver& driver_;
  const DriverCalls& calls_;
  int ordinal_;
  int handle_ = 0;
  std::string name_;
  std::string model_;
  int capability_ = 0;
  std::atomic<void*> context_ = nullptr;
  std::mutex mutex_;
  void* scratch_ = nullptr;
  std::vector<std::atomic<uint32_t>*> free_words_;
};

}  // namespace anyccl::runtime
