// Turns calls into launches of the kernels.
#pragma once

#include <span>

#include "runtime/backends/direct/algorithms.hpp"
#include "runtime/backends/direct/workspace.hpp"

namespace anyccl::runtime::direct {

// An empty part has no address, since its buffer may be null.
inline device::direct::Slice slice_of(const void* buffer, const Part& part) {
  if (part.bytes == 0) return {};
  return {static_cast<char*>(const_cast<void*>(buffer)) + part.offset, part.bytes};
}

// The heaps that hold those of a call's buffers which the peers need to reach.
struct Placement {
  std::shared_ptr<const Region> in;
  std::shared_ptr<const Region> out;
  uint32_t hash = 0;  // This is 0 if the call does not run on symmetric buffers.
};

// Returns where the call's buffers lie in the heaps, if it would use them in place.
Placement place(const Tuning& tuning, const Call& call, size_t ranks,
                std::span<const std::weak_ptr<const Region>> heaps);

// Whether the call goes through the queues between pairs of ranks. In all_to_all_v, as in a send, only the two ends of
// a part know its size.
constexpr bool is_made_of_messages(anyccl_collective kind) {
  return is_point_to_point(kind) || kind == ANYCCL_ALL_TO_ALL_V;
}

// Its functions need the GPU to be current.
struct Launcher {
  const Gpu& gpu;
  const Kernels& kernels;
  const Workspace& workspace;
  const Tuning& tuning;
  device::Watch* watch;

  // Returns whether the kernel includes the call's norm.
  bool launch_collective(const Call& call, size_t channel, const Placement& placement) const;
  // Launches the messages of all these calls on one stream, so that they progress together.
  void launch_messages(std::span<const Call* const> calls, void* stream) const;

  // A kernel that has started early occupies its multiprocessors while it waits, so the GPU must have room for two such
  // kernels of every rank that shares it.
  bool may_use_pdl(size_t blocks) const {
    return kernels.has_pdl() && tuning.overlap != 0 && 2 * blocks <= tuning.resident_blocks;
  }
};

}  // namespace anyccl::runtime::direct
