#include "runtime/backend/backend.hpp"

#include "base/scope_exit.hpp"

namespace anyccl::runtime {

void exchange_bytes(Backend& backend, const Signature& whole, const void* mine, void* all, size_t bytes_per_rank) {
  Device& device = backend.device();
  const size_t total = bytes_per_rank * static_cast<size_t>(backend.node().info().size);
  auto* const staged = static_cast<std::byte*>(device.allocate(total + bytes_per_rank));
  // Freeing GPU memory waits for all kernels, and after a fault one of them may never end.
  const base::ScopeExit free_staged([&] {
    if (device.as_gpu() == nullptr || !backend.node().faulted()) device.free(staged);
  });
  void* const stream = device.create_stream();
  const base::ScopeExit destroy_stream([&] { device.destroy_stream(stream); });

  device.copy(staged + total, mine, bytes_per_rank, stream);
  // The step has ended before the copy back begins. That copy would wait for it too, but with no deadline.
  backend.run_step(
      {.kind = ANYCCL_ALL_GATHER, .in = staged + total, .out = staged, .count = bytes_per_rank, .stream = stream},
      whole);
  device.copy(all, staged, total, stream);
  backend.wait(stream);
}

}  // namespace anyccl::runtime
