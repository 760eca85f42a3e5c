#pragma once

#include "device/direct/arguments.hpp"
#include "runtime/backends/direct/plan.hpp"
#include "runtime/symmetric/region.hpp"
#include "runtime/symmetric/sentry.hpp"

namespace anyccl::runtime::direct {

// The kernels of one communicator, and the channels in which they meet: one for calls that are queued directly, and one
// for each stream that captures, since the host cannot order the replays of graphs.
class Workspace {
 public:
  // Collective.
  Workspace(const std::shared_ptr<Team>& team, Gpu& gpu, const std::string& overrides);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(false); }

  const Tuning& tuning() const { return tuning_; }
  Sentry& sentry() const { return *sentry_; }

  void* kernel(Algorithm algorithm, bool fast) const { return kernels_[fast ? 1 : 0][static_cast<size_t>(algorithm)]; }
  void* fused_kernel() const { return fused_; }
  void* one_shot_kernel(anyccl_dtype dtype) const { return one_shots_[static_cast<size_t>(dtype)]; }
  // Of the fast kernels. A kernel that waits to begin holds its processors, which peers on the GPU must not need.
  bool may_overlap(size_t blocks) const { return starts_early_ && tuning_.overlap != 0 && 2 * blocks <= room_; }
  // With all but the call's own fields.
  const device::direct::Arguments& arguments(size_t channel) const { return channels_[channel]; }

  // Without `may_wait` the memory is parked, since only the caller's own thread may wait for the GPU.
  void release(bool may_wait);

 private:
  void load_kernels(Gpu& gpu, size_t ranks);
  void lay_out_channels(const Team& team);
  size_t channel_bytes(size_t ranks) const;

  Tuning tuning_ = {};
  std::array<std::array<void*, 3>, 2> kernels_{};
  void* fused_ = nullptr;
  std::array<void*, kDtypes.size()> one_shots_{};
  bool starts_early_ = false;
  size_t room_ = 0;
  std::shared_ptr<Region> region_;
  std::shared_ptr<Sentry> sentry_;
  std::vector<device::direct::Arguments> channels_;
};

}  // namespace anyccl::runtime::direct
