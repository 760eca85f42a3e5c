#include "runtime/node/survivors.hpp"

#include <algorithm>
#include <thread>

#include "base/stopwatch.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {

using namespace std::chrono_literals;

MemberSet agree_on_survivors(NodeGroup& node, const CreationCheck& check) {
  // The fault brings members that are still waiting in a call out of it.
  node.raise(aborted_fault(node, "called anyccl_comm_shrink"));
  MemberSet blamed;
  if (const Failure fault = node.fault(); fault.status() == ANYCCL_TIMEOUT) {
    for (const int rank : fault.ranks()) {
      if (const std::optional<size_t> member = node.member_of(rank)) blamed.add(*member);
    }
  }

  // A survivor may die during a shrink, so there can be several attempts. Each member announces its attempt, and waits
  // until all that can still come have announced it too. It then writes whom it saw as its proposal, and tries to set
  // the decision to itself with a compare-and-swap. Only one member can win an attempt, and all take the winner's
  // proposal.
  //
  // Say that rank 2 is stopped. Rank 0 gives up on it and proposes {0, 1}. Rank 2 then wakes up, and rank 1 proposes
  // {0, 1, 2}. Whichever of the two sets the decision first, all three get that set, and rank 2 knows whether it is in.
  // Proposals alternate between two places, so that the winner's next attempt does not overwrite one that is being
  // read.
  Member& self = node.member(node.me());
  const uint32_t attempt = self.shrink_attempt.fetch_add(1) + 1;
  std::atomic<uint32_t>& decision = node.header().shrink_decision;
  base::Stopwatch stopwatch;
  for (uint32_t seen = decision.load(); seen / kMaxMembers < attempt; seen = decision.load()) {
    const base::Clock::duration waited = stopwatch.read();
    const MemberSet gone = node.gone(node.peers());
    MemberSet present = MemberSet::of(node.me());
    bool anybody_awaited = false;
    node.peers().for_each([&](size_t member) {
      if (gone.contains(member)) return;
      if (node.member(member).shrink_attempt.load() >= attempt) return present.add(member);
      // A blamed rank may only have been waiting for the real straggler, and is then on its way.
      anybody_awaited |= waited < node.wait_policy().timeout && (!blamed.contains(member) || waited < 1s);
    });
    if (anybody_awaited) {
      if (node.wait_policy().is_interrupted()) throw aborted_fault(node, "was interrupted");
      if (const std::optional<Failure> fault = check()) throw Failure(*fault);
      std::this_thread::sleep_for(std::clamp<base::Clock::duration>(waited / 8, 200us, 100ms));
    } else {
      self.survivors[attempt % 2] = present;
      decision.compare_exchange_strong(seen, static_cast<uint32_t>(attempt * kMaxMembers + node.me()));
    }
  }
  const uint32_t decided = decision.load();
  return decided / kMaxMembers == attempt ? node.member(decided % kMaxMembers).survivors[attempt % 2] : MemberSet{};
}

}  // namespace anyccl::runtime
