#pragma once

#include <mutex>

#include "runtime/symmetric/common_memory.hpp"
#include "runtime/symmetric/region.hpp"
#include "runtime/symmetric/sentry.hpp"

// The C API's opaque handle is the base of the real class.
struct anyccl_heap {};  // NOLINT(readability-identifier-naming)

namespace anyccl::runtime {

// A region laid out as each stream's flags, each stream's context, and then what callers allocate.
class Heap : public anyccl_heap {
 public:
  // Collective.
  Heap(Backend& backend, size_t bytes, const anyccl_heap_options* options);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  const std::shared_ptr<Sentry>& sentry() const { return sentry_; }
  bool inherited() const { return owner_.forked_since(); }

  void* allocate(size_t bytes);
  void* context_for(void* stream);
  void* peer_pointer(const void* local, int peer) const;
  anyccl_heap_facts facts() const;
  void prepare_module(void* module) { region_->prepare_module(module); }
  void check_grid(void* kernel, size_t blocks, int threads, size_t shared_bytes) const;

 private:
  enum class Provider : uint64_t { host, ipc, nccl, nvshmem };
  struct Shape {
    Provider provider;
    uint64_t bytes;
    int32_t signals;
    int32_t barriers;
    int32_t streams;
    int32_t force_network;

    bool operator==(const Shape&) const = default;
  };

  static Shape read_shape(const Backend& backend, size_t bytes, const anyccl_heap_options* options);
  void agree_on_shape(Agreement& agreement, const Backend& backend, size_t bytes, const anyccl_heap_options* options);
  std::shared_ptr<Region> share(Agreement& agreement, Backend& backend) const;
  void find_lsa_team();
  void write_contexts(const Patience& patience);
  void release();

  size_t flag_bytes() const;
  size_t contexts_offset() const;
  size_t data_offset() const;

  Device& device_;
  int rank_;
  int size_;
  base::ProcessMark owner_;
  Shape shape_ = {};
  Sharers sharers_;
  int lsa_first_ = 0;
  int lsa_size_ = 0;
  std::shared_ptr<Region> region_;
  std::shared_ptr<Sentry> sentry_;
  std::optional<CommonMemory> ledger_;  // Where each allocation ends, as the first rank to make it has seen.

  mutable std::mutex mutex_;
  size_t used_ = 0;
  size_t allocations_ = 0;
  std::vector<const void*> streams_;
};

}  // namespace anyccl::runtime
