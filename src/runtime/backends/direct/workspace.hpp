#pragma once

#include "device/direct/message_arguments.hpp"
#include "runtime/backends/direct/tuning.hpp"
#include "runtime/monitor/kernel_watch.hpp"
#include "runtime/symmetric/region.hpp"

namespace anyccl::runtime::direct {

// All ranks call this together. It throws ANYCCL_MISMATCH if their settings differ.
Tuning agree_on_tuning(Agreement& agreement, const Gpu& gpu, const std::string& settings);

// The GPU memory through which the kernels of one communicator exchange data. Channel 0 is for the collectives that are
// queued directly, and the others are for those in graphs. Messages have queues of their own.
class Workspace {
 public:
  // All ranks call this together. Without a monitor, the kernels need another Watch than watch().
  Workspace(Agreement& agreement, Gpu& gpu, const Tuning& tuning, const std::shared_ptr<Monitor>& monitor,
            const std::shared_ptr<NodeGroup>& node);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(false); }

  device::Watch* watch() const { return kernel_watch_->watch(); }
  // The arguments that all kernels on a channel have in common, and those that all message kernels have.
  const device::direct::Arguments& channel(size_t index) const { return channels_[index]; }
  const device::direct::MessageArguments& queues() const { return queues_; }
  device::direct::Queues* queues_of(size_t rank) const;

  // Keeps the kernels that start from now on from sending anything. It may block behind stuck work in the driver.
  void silence(Gpu& gpu) const;

  // Freeing GPU memory waits for the GPU, which only the program's own thread may do. Without `may_wait`, the freeing
  // is deferred.
  void release(bool may_wait);
  // Does the same while replays of graphs may still be running, which then give up.
  void abandon();

 private:
  void lay_out_channels(const Tuning& tuning, size_t rank, size_t ranks);

  size_t channel_bytes_;
  size_t queues_offset_;
  std::shared_ptr<Region> region_;
  std::shared_ptr<KernelWatch> kernel_watch_;
  std::vector<device::direct::Arguments> channels_;
  device::direct::MessageArguments queues_;
};

}  // namespace anyccl::runtime::direct
