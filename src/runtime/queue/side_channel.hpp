// What the call records of a team say about work that is queued on a GPU: who disagrees, lags or is needed.
#pragma once

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

// Only the two ends of a part of an all_to_all_v know its size, so they compare it like a send and its receive.
void record_parts(const Team& team, const Call& call);

// Compares the newest collective that both this rank and `member` have queued. Each carries a hash of all before it,
// so none goes unchecked. Throws a mismatch.
void compare_collectives(Team& team, size_t member);

// The same for all members, and for sends and receives.
class CallComparer {
 public:
  explicit CallComparer(Team& team) : team_(team) {}
  void compare_all();

 private:
  void compare_transfers();

  Team& team_;
  std::mutex mutex_;
  uint64_t transfers_agreed_up_to_ = 0;
};

// The members that have not queued that many collectives.
MemberSet lagging(const Team& team, uint64_t collectives);

// The members that are gone although this rank's unfinished calls need them.
MemberSet lost_and_needed(const Team& team, uint64_t finished_collectives, bool replaying);

// Whom to blame when this rank's calls do not finish.
MemberSet suspects(const Team& team);

}  // namespace anyccl::runtime
