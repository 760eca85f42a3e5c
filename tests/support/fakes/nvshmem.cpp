// The fake libnvshmem_host.so.3, of a job whose ranks only the network connects. With FAKE_NVSHMEM_HANG it never
// starts.
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "support/fakes/gpu.hpp"

FAKE_EXPORT const anyccl::fake::GpuHooks* fake_cuda_hooks();

namespace {

int own_rank = -1;
int world_size = -1;
std::atomic<bool> started = false;
std::atomic<int> live_blocks = 0;
std::atomic<int> prepared_modules = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
FAKE_EXPORT int fake_live_blocks() { return live_blocks; }
FAKE_EXPORT int fake_prepared_modules() { return prepared_modules; }

FAKE_EXPORT int nvshmemx_init_status() { return started ? 2 : 0; }
FAKE_EXPORT int nvshmem_my_pe() { return own_rank; }
FAKE_EXPORT int nvshmem_n_pes() { return world_size; }

FAKE_EXPORT int nvshmemx_get_uniqueid(int* id) {
  id[1] = 42;
  return 0;
}

FAKE_EXPORT int nvshmemx_set_attr_uniqueid_args(int rank, int size, const int* id, void* /*attributes*/) {
  own_rank = rank;
  world_size = size;
  return id[1] == 42 ? 0 : 1;
}

FAKE_EXPORT int nvshmemx_hostlib_init_attr(unsigned /*flags*/, void* /*attributes*/) {
  while (std::getenv("FAKE_NVSHMEM_HANG") != nullptr) pause();
  started = true;
  return 0;
}

FAKE_EXPORT void* nvshmem_align(size_t /*alignment*/, size_t bytes) {
  void* memory = nullptr;
  if (fake_cuda_hooks()->allocate(&memory, bytes) == 0) ++live_blocks;
  return memory;
}

FAKE_EXPORT void nvshmem_free(void* memory) {
  if (fake_cuda_hooks()->release(memory) == 0) --live_blocks;
}

FAKE_EXPORT void* nvshmem_ptr(void* memory, int rank) { return rank == own_rank ? memory : nullptr; }
FAKE_EXPORT void* nvshmemx_mc_ptr(int /*team*/, void* /*memory*/) { return nullptr; }

FAKE_EXPORT int nvshmemx_cumodule_init(void* /*module*/) {
  ++prepared_modules;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
