#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/gpu/gpu.hpp"
#include "runtime/monitor/fault_notice.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

inline constexpr auto kMonitorPeriod = std::chrono::milliseconds(25);
// A peer may exit just after its last call or signal, while our side of that work is still finishing. So a peer counts
// as lost only if we go on waiting for it this long.
inline constexpr auto kLostAfter = std::chrono::milliseconds(250);

// Whom some work has been waiting for, and since when.
struct Stall {
  MemberSet awaited;
  base::Clock::time_point since;
};

// Work that goes on while the program's own threads are elsewhere, so that none of them can notice its faults.
class Monitored {
 public:
  virtual ~Monitored() = default;

  // Runs on the monitor's thread, once in each period. It raises a fault if the work has lost a peer or passed its
  // deadline, and otherwise says whether the work has stalled. It must not throw, or wait for a GPU or a peer.
  virtual std::optional<Stall> inspect(base::Clock::time_point now) = 0;
  // Whether a fault may spoil results of this work. It runs on a monitor's thread. With `may_poll`,
  // work that has finished by now is known to be right.
  virtual bool may_be_spoiled(bool may_poll) = 0;
  // Whether this work is unfinished now. It runs on the monitor's thread, after a fault.
  virtual bool is_held_up() = 0;
  // Whether the program can start this work without calling anyccl, as it can a graph or the kernels of a heap.
  virtual bool runs_unseen() const = 0;
  // Raises a fault for an error that the work has already reported, without waiting for the next period.
  virtual void poll_errors() {}
  virtual void on_communicator_destroyed() {}
};

// A communicator's one background thread. It inspects the calls that are queued on streams (QueueWatch) and the kernels
// that wait for peers (KernelWatch), and publishes their stalls for `anyccl status`. The thread runs only while
// something is attached, so a CPU communicator without a heap has none.
class Monitor : public std::enable_shared_from_this<Monitor> {
 public:
  // `gpu` is null for a communicator on the host.
  Monitor(const std::shared_ptr<NodeGroup>& node, Gpu* gpu) : node_(node), gpu_(gpu) {}

  // The monitor keeps the work alive until it is detached. Any thread may call these.
  void attach(std::shared_ptr<Monitored> work);
  void detach(const Monitored& work);
  // Starts the next inspection now.
  void wake();

  // After a fault, attached work must not let anything on the GPU go on until the notice is over.
  FaultNotice& notice() { return notice_; }

  // This is null once the rank has left.
  std::shared_ptr<NodeGroup> node() const { return node_.lock(); }
  const Gpu* gpu() const { return gpu_; }
  // Whether one of the first `calls` calls is unfinished, or there may be work that no call shows. Another monitor's
  // thread may ask this, with the GPU current.
  bool may_have_work_among(uint64_t calls) const;

  // These pass the call on to all attached work.
  void poll_errors() const;
  void on_communicator_destroyed() const;

 private:
  std::vector<std::shared_ptr<Monitored>> attached() const;
  void run();
  void inspect_all();
  bool give_notice();
  bool sleep_for_a_period();

  // This is weak because a rank leaves its node group when the last owner lets go, which must not wait for the thread.
  std::weak_ptr<NodeGroup> node_;
  Gpu* gpu_;
  bool stall_published_ = false;
  FaultNotice notice_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Monitored>> attached_;
  std::atomic<bool> running_ = false;
  bool woken_ = false;
};

}  // namespace anyccl::runtime
