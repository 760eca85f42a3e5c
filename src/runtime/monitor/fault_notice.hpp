#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "base/stopwatch.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Tells the program of a fault, through its fault handler, before any GPU work is released.
//
// Work that has been released leaves wrong results, and the work behind it may send those on to a peer, whose own call
// then finishes. So a rank waits for its peers' handlers as well as for its own. Each member's `awaits_fault` is 1 from
// when it sets a handler until that has returned.
//
// A peer may be stopped, so the wait for it is bounded. A rank that goes ahead clears that peer's flag, which tells the
// peer that it cannot trust the calls that have finished since.
class FaultNotice {
 public:
  // Throws if the handler comes too late for a fault. Any thread may call this.
  void set_handler(const NodeGroup& node, anyccl_fault_handler handler, void* context);

  // The monitor calls this in each period after a fault, until it returns true. `may_be_spoiled` is asked as
  // Monitored::may_be_spoiled is.
  bool advance(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled);
  // Whether there is a fault, and GPU work may now be released.
  bool is_over() const { return over_.load(); }

 private:
  void call_handler(const NodeGroup& node, const std::function<bool(bool may_poll)>& may_be_spoiled);

  std::mutex mutex_;  // It is held while the handler runs.
  anyccl_fault_handler handler_ = nullptr;
  void* context_ = nullptr;
  std::optional<base::Stopwatch> waiting_for_peers_;
  std::atomic<bool> over_ = false;
};

}  // namespace anyccl::runtime
