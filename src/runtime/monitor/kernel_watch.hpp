#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "anyccl/device/context.hpp"
#include "base/stopwatch.hpp"
#include "runtime/monitor/monitor.hpp"

namespace anyccl::runtime {

// The host's side of a device::Watch, whose protocol anyccl/device/wait.hpp explains. It gives waiting kernels the
// deadline, and tells them to give up after a fault. It raises a fault when they report an error, or when they wait for
// a peer that is gone.
class KernelWatch final : public Monitored {
 public:
  // The numbers of a heap's signals and barriers, for error messages.
  struct HeapLimits {
    int signals = 0;
    int barriers = 0;
  };

  // `gpu` is null for kernels that run on the host. The watch of a heap stops when the communicator is destroyed. That
  // of a back end's own kernels, which has no `heap`, goes on until stop() because calls may still be queued.
  static std::shared_ptr<KernelWatch> start(const std::shared_ptr<Monitor>& monitor, std::shared_ptr<NodeGroup> node,
                                            Gpu* gpu, std::optional<HeapLimits> heap);
  KernelWatch(std::shared_ptr<Monitor> monitor, std::shared_ptr<NodeGroup> node, Gpu* gpu,
              std::optional<HeapLimits> heap);
  KernelWatch(const KernelWatch&) = delete;
  KernelWatch& operator=(const KernelWatch&) = delete;
  ~KernelWatch() override;

  device::Watch* watch() const { return watch_; }
  // Whether the communicator has no fault, or had none when the watch stopped.
  bool is_healthy();
  // Makes all present and later waits of the kernels fail, and lets go of the node group. It returns is_healthy().
  bool stop();
  // Keeps the Watch from being used again, for kernels that may run after its end.
  void keep_memory() { keeps_memory_ = true; }

  std::optional<Stall> inspect(base::Clock::time_point now) override;
  // The QueueWatch answers for a back end's own kernels, but nothing tells when a program launches those of a heap.
  bool may_be_spoiled(bool /*may_poll*/) override { return heap_.has_value(); }
  bool is_held_up() override;
  bool runs_unseen() const override { return heap_.has_value(); }
  void poll_errors() override;
  void on_communicator_destroyed() override {
    if (heap_) stop();
  }

 private:
  std::optional<Stall> check_kernels(base::Clock::time_point now);
  void raise_if_peer_is_lost(base::Clock::time_point now);
  MemberSet lost_to_kernels(base::Clock::time_point since) const;
  void raise_report();
  Failure fault_for(device::Problem problem, int rank, uint32_t detail);
  void collect_stalls(base::Clock::time_point now);
  std::vector<int> awaited_since(base::Clock::time_point time) const;

  std::shared_ptr<Monitor> monitor_;
  Gpu* gpu_;
  std::optional<HeapLimits> heap_;
  std::unique_ptr<device::Watch> on_host_;
  device::Watch* watch_;

  std::mutex mutex_;
  std::shared_ptr<NodeGroup> node_;  // This is null once the watch has stopped.
  bool healthy_ = true;
  bool keeps_memory_ = false;
  // For each rank, and for kAnyRank, the last time at which a kernel said that it waits for it.
  std::map<int, base::Clock::time_point> awaited_;
  base::Clock::time_point needed_all_;  // The last time at which a kernel said that it needs every rank.
  base::Stopwatch clock_;
  std::optional<base::Clock::time_point> stalled_since_;
  std::optional<base::Clock::time_point> lost_since_;
};

}  // namespace anyccl::runtime
