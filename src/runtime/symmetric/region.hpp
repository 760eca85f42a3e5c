#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend/agreement.hpp"
#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

// Memory of the same size on every rank, as a provider has made it. Destroying a region on a GPU waits for that GPU's
// kernels.
struct Region {
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  // Gives a module what the provider's device functions need.
  virtual void prepare_module(void* /*module*/) {}
  // Whether another process still has the region mapped, so that it must not be freed yet.
  virtual bool is_needed_elsewhere() { return false; }

  bool holds(const void* address, size_t length) const {
    const uintptr_t offset = offset_of(address);
    return offset <= bytes && length <= bytes - offset;
  }
  uintptr_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
  }

  char* base = nullptr;
  size_t bytes = 0;
  // The base of each rank's memory. An entry is null if loads and stores do not reach that rank.
  std::vector<char*> peers;
  char* multicast = nullptr;
  bool has_network = false;
  bool has_symmetric_calls = false;  // See anyccl_heap_options.
  std::string library;
  uint64_t id = 0;  // This is the same on all ranks.
};

// A back end is also one of these if its library can provide symmetric memory, as NCCL does with its windows.
class WindowProvider {
 public:
  virtual ~WindowProvider() = default;
  // All ranks call this together.
  virtual std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes) = 0;
};

// A back end is also one of these if it can skip its copies for buffers that lie in a heap.
class HeapObserver {
 public:
  virtual ~HeapObserver() = default;
  virtual void on_heap_created(const std::shared_ptr<const Region>& region) = 0;
};

// These are the providers. All ranks call one together. On a GPU, the content of the new region is undefined.
std::shared_ptr<Region> share_on_host(Agreement& agreement, size_t bytes);
std::shared_ptr<Region> share_by_ipc(Agreement& agreement, Gpu& gpu, size_t bytes);
std::shared_ptr<Region> share_by_nvshmem(Agreement& agreement, Gpu& gpu, size_t bytes);

// Lets calls on this GPU take the peers' parts of a heap as their buffers, although those lie on other GPUs.
void admit_peer_memory(Gpu& gpu, const std::shared_ptr<const Region>& region);

// Frees a region now if that can neither block for long nor harm a peer, and otherwise defers it. `gpu_is_free` says
// that no kernel of the communicator can be stuck.
void release_region(std::shared_ptr<Region> region, bool gpu_is_free);
// Call this at the start of a collective allocation, where callers expect to wait for the GPU anyway.
void free_deferred_regions();

// Zeroes the region, writes `content` at `offset`, and waits under the deadline.
void initialise_region(const Region& region, Device& device, const WaitPolicy& wait_policy, size_t offset = 0,
                       std::span<const std::byte> content = {});

// How many ranks use one GPU. `in_process` counts the ranks of this process on this rank's GPU, itself included.
struct GpuSharing {
  size_t in_process = 1;
  size_t most_anywhere = 1;  // The most ranks on any one GPU. It is the same on all ranks.
};
GpuSharing count_gpu_sharing(Agreement& agreement, const Gpu& gpu);

}  // namespace anyccl::runtime
