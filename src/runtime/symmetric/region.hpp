#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/comm/agreement.hpp"
#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

// Memory of one size on every rank, as a provider has made it. Freeing a GPU's waits for its kernels.
struct Region {
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  // Gives a module what the provider's device functions need.
  virtual void prepare_module(void* /*module*/) {}
  // Freeing it now would take memory from under another process.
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
  std::vector<char*> peers;  // Each rank's base; null if loads and stores do not reach it.
  char* multicast = nullptr;
  bool has_network = false;
  std::string library;
  uint64_t id = 0;  // The same on all ranks.
};

// The providers. All are collective, and leave the content undefined on a GPU.
std::shared_ptr<Region> share_on_host(Agreement& agreement, size_t bytes);
std::shared_ptr<Region> share_by_ipc(Agreement& agreement, Gpu& gpu, size_t bytes);
std::shared_ptr<Region> share_by_nvshmem(Agreement& agreement, Gpu& gpu, size_t bytes);

// Frees a region now if that cannot block for long or harm a peer, and otherwise parks it. `gpu_is_free` says that no
// kernel of the communicator can be stuck.
void release_region(std::shared_ptr<Region> region, bool gpu_is_free);
// At the start of a collective allocation, where callers expect to wait for the GPU.
void free_parked_regions();

// Zeroes the region, writes `content` at `offset`, and waits under the deadline.
void initialise_region(const Region& region, Device& device, const Patience& patience, size_t offset = 0,
                       std::span<const std::byte> content = {});

// How many ranks, with this one, use its GPU.
struct Sharers {
  size_t in_process = 1;
  size_t most_anywhere = 1;  // The same on all ranks.
};
Sharers count_sharers(Agreement& agreement, const Gpu& gpu);

}  // namespace anyccl::runtime
