#include "runtime/team/survivors.hpp"

#include <algorithm>
#include <thread>

#include "runtime/team/faults.hpp"

namespace anyccl::runtime {

using namespace std::chrono_literals;

MemberSet agree_on_survivors(Team& team) {
  // Members that are waiting in a call have to come out of it.
  team.raise(aborted_fault(team, "called anyccl_comm_shrink"));
  MemberSet blamed;
  if (const Failure fault = team.fault(); fault.status() == ANYCCL_TIMEOUT) {
    for (const int rank : fault.ranks()) {
      if (const std::optional<size_t> member = team.member_of(rank)) blamed.add(*member);
    }
  }

  // A survivor may die during a shrink, so there can be several attempts.
  Member& self = team.member(team.me());
  const uint32_t attempt = self.shrink_attempt.fetch_add(1) + 1;
  std::atomic<uint32_t>& decision = team.header().shrink_decision;
  const base::Clock::time_point start = base::Clock::now();
  for (uint32_t seen = decision.load(); seen / kMaxMembers < attempt; seen = decision.load()) {
    const base::Clock::duration waited = base::Clock::now() - start;
    const MemberSet gone = team.gone(team.peers());
    MemberSet present = MemberSet::of(team.me());
    bool anybody_awaited = false;
    team.peers().for_each([&](size_t member) {
      if (gone.contains(member)) return;
      if (team.member(member).shrink_attempt.load() >= attempt) return present.add(member);
      // A blamed rank may only have been waiting for the real straggler, and is then on its way.
      anybody_awaited |= waited < team.patience().timeout && (!blamed.contains(member) || waited < 1s);
    });
    if (anybody_awaited) {
      if (team.patience().is_interrupted()) throw aborted_fault(team, "was interrupted");
      std::this_thread::sleep_for(std::clamp<base::Clock::duration>(waited / 8, 200us, 100ms));
    } else {
      self.survivors[attempt % 2] = present;
      decision.compare_exchange_strong(seen, static_cast<uint32_t>(attempt * kMaxMembers + team.me()));
    }
  }
  const uint32_t decided = decision.load();
  return decided / kMaxMembers == attempt ? team.member(decided % kMaxMembers).survivors[attempt % 2] : MemberSet{};
}

}  // namespace anyccl::runtime
