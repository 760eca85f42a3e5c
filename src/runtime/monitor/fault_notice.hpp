#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/stopwatch.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Another communicator of this process that has failed too, and whose calls may send on spoiled results.
struct AffectedGroup {
  std::shared_ptr<NodeGroup> node;
  bool ended_by_us;  // It was healthy until this rank passed its fault on.
};

// Tells the program of a fault, through its fault handler, before any GPU work is released.
//
// Work that has been released leaves wrong results, and the work behind it may send those on to a peer, whose own call
// then finishes. So a rank waits for its peers' handlers as well as for its own, in this communicator and in those that
// the fault affects. Each member's `awaits_fault` is 1 from when it sets a handler until that has returned, and until
// the flags are clear in all communicators that it has passed the fault on to. Those have failed later than this one,
// so the waits form no cycle.
//
// Say that ranks 0 and 1 share communicator A, and ranks 1 and 2 share B. When A fails, rank 1 ends B, and keeps its
// flag in A until rank 2 has been told. So rank 0 cannot release a wrong result that would reach rank 2 unannounced.
//
// A peer may be stopped, so the wait for it is bounded. A rank that goes ahead clears that peer's flag, which tells the
// peer that it cannot trust the calls that have finished since.
class FaultNotice {
 public:
  // Throws if the handler comes too late for a fault. Any thread may call these two.
  void set_handler(const NodeGroup& node, anyccl_fault_handler handler, void* context);
  bool has_handler() const { return has_handler_.load(); }

  // Keeps the notice from coming to its end before release_after(), which the program calls when it knows of the fault.
  // Until then no spoiled result can be sent on, so the fault does not spread, and the peers need not wait for this
  // rank.
  void hold() { holds_.store(true); }
  void release_after(base::Clock::duration delay) { release_at_.store(base::Clock::now() + delay); }
  bool holds() const { return holds_.load(); }
  // The monitor calls this in place of advance() if holds(). The handler hears of the fault only once it holds up work.
  bool advance_held(const NodeGroup& node, const std::function<bool()>& is_held_up);

  // The monitor calls this in each period after a fault, until it returns true. `may_be_spoiled` is asked as
  // Monitored::may_be_spoiled is. If results may be spoiled, `spread` passes the fault on.
  bool advance(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled,
               const std::function<std::vector<AffectedGroup>()>& spread);
  // Whether there is a fault, and GPU work may now be released.
  bool is_over() const { return over_.load(); }
  // Whether the program has asked for the release, which it may also do without a fault.
  bool is_released() const { return holds() && base::Clock::now() >= release_at_.load(); }

 private:
  void call_handler(const NodeGroup& node);

  std::mutex mutex_;  // It is held while the handler runs.
  anyccl_fault_handler handler_ = nullptr;
  void* context_ = nullptr;
  std::atomic<bool> has_handler_ = false;
  bool spoils_results_ = false;
  std::vector<std::weak_ptr<NodeGroup>> ended_by_us_;
  std::optional<base::Stopwatch> waiting_for_peers_;
  std::atomic<bool> holds_ = false;
  std::atomic<base::Clock::time_point> release_at_ = base::Clock::time_point::max();
  std::optional<base::Stopwatch> held_up_;
  std::atomic<bool> over_ = false;
};

}  // namespace anyccl::runtime
