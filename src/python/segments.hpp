// The native object behind anyccl.torch.mem_pool.
#pragma once

#include <cstdint>
#include <utility>

#include "python/communicator.hpp"

namespace anyccl::python {

// Hands out a heap in the segments that PyTorch's caching allocator asks for. It never waits for another rank, so ranks
// that allocate differently cannot hang here. The heap lasts until this object and all its segments are gone.
class NativeSegments {
 public:
  // Collective.
  NativeSegments(const NativeCommunicator& comm, size_t bytes);
  NativeSegments(const NativeSegments&) = delete;
  NativeSegments& operator=(const NativeSegments&) = delete;
  ~NativeSegments();

  // The addresses of the functions that allocate and free, with the signatures of PyTorch's pluggable allocator.
  std::pair<uintptr_t, uintptr_t> functions() const;

 private:
  size_t pool_;
};

}  // namespace anyccl::python
