#include "runtime/comm/backend.hpp"

#include "base/scope_exit.hpp"

namespace anyccl::runtime {

std::shared_ptr<Region> Backend::open_window(Agreement& /*agreement*/, size_t /*bytes*/) {
  fail(ANYCCL_UNSUPPORTED,
       "heap_create: the nccl provider needs a communicator that uses NCCL, but this one is on the ", name(),
       " back end");
}

void exchange_bytes(Backend& backend, const void* mine, void* all, size_t bytes_per_rank, int size) {
  Device& device = backend.device();
  const size_t total = bytes_per_rank * static_cast<size_t>(size);
  auto* const staged = static_cast<std::byte*>(device.allocate(total + bytes_per_rank));
  // Freeing GPU memory waits for all kernels, and after a fault one may never end.
  const base::ScopeExit free_staged([&] {
    if (device.as_gpu() == nullptr || !backend.team().faulted()) device.free(staged);
  });
  void* const stream = device.create_stream();
  const base::ScopeExit destroy_stream([&] { device.destroy_stream(stream); });

  device.copy(staged + total, mine, bytes_per_rank, stream);
  backend.run(
      {.kind = ANYCCL_ALL_GATHER, .in = staged + total, .out = staged, .count = bytes_per_rank, .stream = stream});
  backend.wait(stream);  // A copy to pageable memory would wait too, but with no deadline.
  device.copy(all, staged, total, stream);
  backend.wait(stream);
}

}  // namespace anyccl::runtime
