#pragma once

#include <algorithm>

#include "base/align.hpp"
#include "device/direct/arguments.hpp"
#include "runtime/backends/direct/plan.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/monitor/kernel_watch.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime::direct {

// Threads that would find no work only make the launch slower.
inline Grid grid_for(const KernelPlan& plan) {
  return {static_cast<unsigned>(plan.blocks),
          static_cast<unsigned>(std::min<size_t>(base::round_up(plan.chunk, 64), device::direct::kThreads))};
}

// The kernels of one communicator, and the channels through which they exchange data. There is one channel for the
// calls that are queued directly. Each stream that captures calls gets one more, because the host cannot put the
// replays of graphs in order.
class Workspace {
 public:
  // All ranks call this together.
  Workspace(const std::shared_ptr<Monitor>& monitor, const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
            const std::string& overrides);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(false); }

  const Tuning& tuning() const { return tuning_; }

  void* kernel(Algorithm algorithm, bool fast) const { return kernels_[fast ? 1 : 0][static_cast<size_t>(algorithm)]; }
  void* fused_kernel() const { return fused_; }
  void* one_shot_kernel(anyccl_dtype dtype) const { return one_shots_[static_cast<size_t>(dtype)]; }
  // Whether a fast kernel on that many blocks may use PDL. A kernel that has started early occupies its multiprocessors
  // while it waits, so the GPU must have room for two such kernels of every rank that shares it.
  bool may_use_pdl(size_t blocks) const { return has_pdl_ && tuning_.overlap != 0 && 2 * blocks <= resident_blocks_; }
  // Returns the kernels' arguments for a call on a channel, apart from its symmetric buffers and its norm.
  device::direct::Arguments arguments(size_t channel, const Call& call, const KernelPlan& plan) const;

  // Freeing GPU memory waits for the GPU, which only the program's own thread may do. Without `may_wait`, the freeing
  // is deferred.
  void release(bool may_wait);

 private:
  void load_kernels(Gpu& gpu, size_t ranks);
  void lay_out_channels(const NodeGroup& node);
  size_t channel_bytes(size_t ranks) const;

  Tuning tuning_ = {};
  std::array<std::array<void*, 3>, 2> kernels_{};
  void* fused_ = nullptr;
  std::array<void*, kDtypes.size()> one_shots_{};
  bool has_pdl_ = false;
  size_t resident_blocks_ = 0;
  std::shared_ptr<Region> region_;
  std::shared_ptr<KernelWatch> kernel_watch_;
  std::vector<device::direct::Arguments> channels_;
};

}  // namespace anyccl::runtime::direct
