#pragma once

#include <mutex>

#include "runtime/monitor/kernel_watch.hpp"
#include "runtime/symmetric/node_memory.hpp"
#include "runtime/symmetric/region.hpp"

// The C API's opaque handle is the base of the real class.
struct anyccl_heap {};  // NOLINT(readability-identifier-naming)

namespace anyccl::runtime {

// A symmetric heap. Its region holds the flags of each stream, then the context of each stream, and then the memory
// that callers allocate.
class Heap : public anyccl_heap {
 public:
  // All ranks call this together, within the set-up call that `whole` describes.
  Heap(Backend& backend, const std::shared_ptr<Monitor>& monitor, const Signature& whole, size_t bytes,
       const anyccl_heap_options* options);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  bool inherited() const { return owner_.forked_since(); }

  void* allocate(size_t bytes);
  void* context_for(void* stream);
  void* peer_pointer(const void* local, int peer) const;
  anyccl_heap_facts facts() const;
  void prepare_module(void* module) { region_->prepare_module(module); }
  void check_grid(void* kernel, size_t blocks, int threads, size_t shared_bytes) const;

 private:
  enum class Provider : uint64_t { host, ipc, nccl, nvshmem };
  struct HeapConfig {
    Provider provider;
    uint64_t bytes;
    int32_t signals;
    int32_t barriers;
    int32_t streams;
    int32_t force_network;
    int32_t symmetric_calls;

    bool operator==(const HeapConfig&) const = default;
  };

  static HeapConfig read_config(const Backend& backend, size_t bytes, const anyccl_heap_options* options);
  void agree_on_config(Agreement& agreement, const Backend& backend, size_t bytes, const anyccl_heap_options* options);
  std::shared_ptr<Region> share(Agreement& agreement, Backend& backend) const;
  void find_lsa_team();
  void write_contexts(const WaitPolicy& wait_policy);
  void release();
  void compare_allocation(size_t bytes);

  size_t flag_bytes() const;
  size_t contexts_offset() const;
  size_t data_offset() const;

  Device& device_;
  std::weak_ptr<NodeGroup> node_;
  int rank_;
  int size_;
  base::ProcessMark owner_;
  HeapConfig config_ = {};
  GpuSharing sharing_;
  int lsa_first_ = 0;
  int lsa_size_ = 0;
  std::shared_ptr<Region> region_;
  std::shared_ptr<KernelWatch> kernel_watch_;
  // The first rank to make each allocation writes its own rank and the size here, and the others compare.
  std::optional<NodeMemory> allocation_log_;

  mutable std::mutex mutex_;
  size_t used_ = 0;
  size_t allocations_ = 0;
  std::vector<const void*> streams_;
};

}  // namespace anyccl::runtime
