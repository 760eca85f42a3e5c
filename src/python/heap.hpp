// The native object behind anyccl.Heap.
#pragma once

#include "python/communicator.hpp"

namespace anyccl::python {

// Each array from the heap holds a reference to this object, so the memory lasts as long as any of them.
class NativeHeap {
 public:
  // `settings` has the fields of anyccl._heap.HeapSettings.
  static NativeHeap create(const NativeCommunicator& comm, nb::handle settings);
  static std::vector<NativeHeap> create_all(const std::vector<NativeCommunicator*>& comms, nb::handle settings);

  nb::dict facts() const;
  nb::ndarray<nb::array_api> allocate(const std::vector<size_t>& shape, uint8_t dlpack_code, uint8_t bits) const;
  // Returns that rank's counterpart of `local`, or None if loads and stores do not reach it.
  nb::object peer(nb::handle local, int rank) const;
  uintptr_t context(nb::handle stream) const;
  void prepare_module(uintptr_t module) const;
  void check_grid(uintptr_t function, size_t blocks, int threads, size_t shared_bytes) const;

 private:
  NativeHeap(anyccl_heap* heap, const Communicator& comm);

  std::shared_ptr<anyccl_heap> heap_;
  ArrayDevice device_;
};

}  // namespace anyccl::python
