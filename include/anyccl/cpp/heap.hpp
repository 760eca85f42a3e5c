// Symmetric heaps, as the host sees them. Include anyccl.hpp instead of this file.
#ifndef ANYCCL_CPP_HEAP_HPP_
#define ANYCCL_CPP_HEAP_HPP_

#include <memory>
#include <span>

#include "anyccl/cpp/communicator.hpp"

namespace anyccl {

// An anyccl_heap_options with `struct_size` set and every other field at its default.
struct HeapOptions : anyccl_heap_options {
  HeapOptions() : anyccl_heap_options{} { struct_size = sizeof(anyccl_heap_options); }
};

// Owns this rank's part of a heap that the kernels of other ranks can reach. If the heap is on a GPU, the host must not
// dereference its memory.
class SymmetricHeap {
 public:
  // Collective. All ranks pass the same size and options.
  SymmetricHeap(Communicator& comm, size_t bytes, const anyccl_heap_options& options = HeapOptions()) {
    anyccl_heap* heap = nullptr;
    check(anyccl_heap_create(comm.get(), bytes, &options, &heap));
    heap_.reset(heap);
  }
  // Takes ownership of a heap from the C API.
  explicit SymmetricHeap(anyccl_heap* heap) noexcept : heap_(heap) {}

  anyccl_heap* get() const noexcept { return heap_.get(); }

  // Returns zeroed elements that last as long as the heap. All ranks ask for the same sizes in the same order.
  template <class T>
  std::span<T> alloc(size_t count) {
    detail::expect(count <= SIZE_MAX / sizeof(T), "heap_alloc", "the size overflows");
    void* memory = nullptr;
    check(anyccl_heap_alloc(get(), count * sizeof(T), &memory));
    return {static_cast<T*>(memory), count};
  }
  // Returns the pointer that kernels on `stream` pass to anyccl::device::Heap.
  void* context(void* stream = nullptr) {
    void* context = nullptr;
    check(anyccl_heap_context(get(), stream, &context));
    return context;
  }
  // Returns the same place in the heap of `peer`, or null if loads and stores do not reach it.
  template <class T>
  T* peer_pointer(T* local, int peer) const {
    void* theirs = nullptr;
    check(anyccl_heap_peer_pointer(get(), local, peer, &theirs));
    return static_cast<T*>(theirs);
  }
  anyccl_heap_facts facts() const {
    anyccl_heap_facts facts{};
    facts.struct_size = sizeof facts;
    check(anyccl_heap_get_facts(get(), &facts));
    return facts;
  }
  void prepare_module(void* module) { check(anyccl_heap_prepare_module(get(), module)); }
  void check_grid(void* function, size_t blocks, int threads, size_t shared_bytes = 0) const {
    check(anyccl_heap_check_grid(get(), function, blocks, threads, shared_bytes));
  }

 private:
  std::unique_ptr<anyccl_heap, detail::Releaser<anyccl_heap_destroy>> heap_;
};

}  // namespace anyccl

#endif
