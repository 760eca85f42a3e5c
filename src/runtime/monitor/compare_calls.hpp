// Reads the call records of a node group, to find out who disagrees, lags behind or is needed. A vendor's library
// checks none of this, so for calls that are queued on a GPU the records are all there is to go by.
#pragma once

#include <mutex>
#include <string>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Compares the newest collective that both this rank and `member` have queued, and throws if they differ. Each record
// carries a hash of all collectives before it, so none goes unchecked.
void compare_collectives(NodeGroup& node, size_t member);

// The fault of two ranks whose differing calls can no longer be read. `before` says how far both have come.
Failure unrecorded_mismatch_fault(int rank, int other_rank, const std::string& before);

// Does the same for all members, and also compares each send with its receive. Any thread may use it.
class CallComparer {
 public:
  explicit CallComparer(NodeGroup& node) : node_(node) {}
  void compare_all();

 private:
  void compare_transfers();

  NodeGroup& node_;
  std::mutex mutex_;
  uint64_t transfers_agreed_up_to_ = 0;
};

// The members that have queued fewer collectives than that.
MemberSet lagging(const NodeGroup& node, uint64_t collectives);

// The members that are gone although this rank's unfinished calls need them, or although they are in `needed`.
MemberSet lost_and_needed(const NodeGroup& node, uint64_t finished_collectives, MemberSet needed);

// The members to blame when this rank's calls do not finish.
MemberSet suspects(const NodeGroup& node);

}  // namespace anyccl::runtime
