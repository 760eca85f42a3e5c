// A survivor may die during a shrink, so there can be several rounds. A member announces the round after the last one
// that was decided, and waits until all that can still come have announced it too. It then writes whom it saw as its
// proposal, and tries to set the decision to itself with a compare-and-swap. Only one member can win a round, and all
// take the winner's proposal. Only the survivors of one round take part in the next, so there are never two sets that
// both go on.
//
// Say that rank 2 is stopped. Rank 0 gives up on it and proposes {0, 1}. Rank 2 then wakes up, and rank 1 proposes
// {0, 1, 2}. Whichever of the two sets the decision first, all three get that set, and rank 2 knows whether it is in.
// Proposals alternate between two places, so that the winner's next round does not overwrite one that is being read.
#include "runtime/node/survivors.hpp"

#include <algorithm>
#include <thread>

#include "base/stopwatch.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

uint32_t round_of(uint32_t decision) { return decision / uint32_t{kMaxMembers}; }

MemberSet survivors_of(const NodeGroup& node, uint32_t decision) {
  if (decision != 0) return node.member(decision % kMaxMembers).survivors[round_of(decision) % 2];
  MemberSet all = node.peers();
  all.add(node.me());
  return all;
}

MemberSet blamed_for_timeout(const NodeGroup& node) {
  MemberSet blamed;
  if (const Failure fault = node.fault(); fault.status() == ANYCCL_TIMEOUT) {
    for (const int rank : fault.ranks()) {
      if (const std::optional<size_t> member = node.member_of(rank)) blamed.add(*member);
    }
  }
  return blamed;
}

bool has_a_peer_gone_on(const NodeGroup& node) {
  const uint32_t own = node.member(node.me()).completed_shrink_round.load();
  bool found = false;
  node.peers().for_each([&](size_t member) { found |= node.member(member).completed_shrink_round.load() > own; });
  return found;
}

// Waits until the round after the decision `previous` is decided, or until this member cannot be in it.
void await_decision(NodeGroup& node, uint32_t previous, MemberSet others, const CreationCheck& check) {
  using namespace std::chrono_literals;
  std::atomic<uint32_t>& decision = node.header().shrink_decision;
  const uint32_t round = round_of(previous) + 1;
  const MemberSet blamed = blamed_for_timeout(node);
  others.remove(node.me());
  for (base::Stopwatch stopwatch; decision.load() == previous;) {
    const base::Clock::duration waited = stopwatch.read();
    // This is read first, so that a peer which has gone on and then left is not taken for a dead one.
    const MemberSet gone = node.gone(others);
    if (has_a_peer_gone_on(node)) return;
    MemberSet present = MemberSet::of(node.me());
    bool anybody_awaited = false;
    others.for_each([&](size_t member) {
      if (gone.contains(member)) return;
      if (node.member(member).shrink_round.load() == round) return present.add(member);
      // A blamed rank may only have been waiting for the real straggler, and is then on its way.
      anybody_awaited |= waited < node.wait_policy().timeout && (!blamed.contains(member) || waited < 1s);
    });
    if (!anybody_awaited) {
      node.member(node.me()).survivors[round % 2] = present;
      decision.compare_exchange_strong(previous, static_cast<uint32_t>(round * kMaxMembers + node.me()));
      return;
    }
    if (node.wait_policy().is_interrupted()) throw aborted_fault(node, "was interrupted");
    if (const std::optional<Failure> fault = check()) throw Failure(*fault);
    std::this_thread::sleep_for(std::clamp<base::Clock::duration>(waited / 8, 200us, 100ms));
  }
}

}  // namespace

MemberSet agree_on_survivors(NodeGroup& node, const CreationCheck& check) {
  // The fault brings members that are still waiting in a call out of it.
  node.raise(aborted_fault(node, "called anyccl_comm_shrink"));
  const uint32_t previous = node.header().shrink_decision.load();
  const MemberSet candidates = survivors_of(node, previous);
  if (!candidates.contains(node.me())) return {};

  const uint32_t round = round_of(previous) + 1;
  std::atomic<uint32_t>& announced = node.member(node.me()).shrink_round;
  announced.store(round);
  try {
    await_decision(node, previous, candidates, check);
  } catch (...) {
    announced.store(0);
    throw;
  }
  const uint32_t decision = node.header().shrink_decision.load();
  return round_of(decision) == round ? survivors_of(node, decision) : MemberSet{};
}

void note_completed_shrink(const NodeGroup& node) {
  Member& self = node.member(node.me());
  self.completed_shrink_round.store(self.shrink_round.load());
}

bool has_started_over(const NodeGroup& node, size_t member) {
  return node.member(member).shrink_round.load() > node.member(node.me()).shrink_round.load();
}

}  // namespace anyccl::runtime
