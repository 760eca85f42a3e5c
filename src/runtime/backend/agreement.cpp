#include "runtime/backend/agreement.hpp"

#include <cstring>

#include "runtime/monitor/compare_calls.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

class AwaitRound final : public Operation {
 public:
  AwaitRound(NodeGroup& node, uint64_t round, const char* activity)
      : Operation(node), round_(round), activity_(activity) {}

  Progress advance() override {
    const MemberSet silent = missing();
    // A peer that has made another call than ours will never come, and only its record shows that.
    silent.for_each([&](size_t member) { compare_collectives(node(), member); });
    return silent.empty() ? Progress::done : Progress::none;
  }
  MemberSet missing() const override {
    MemberSet silent;
    node().peers().for_each([&](size_t member) {
      if (node().member(member).agreement_round.load() < round_) silent.add(member);
    });
    return silent;
  }
  // No member leaves a round before all have entered it, so one that is gone is lost even if it has published.
  MemberSet required() const override { return node().peers(); }
  std::string_view activity() const override { return activity_; }

 private:
  uint64_t round_;
  const char* activity_;
};

}  // namespace

Agreement::Outcome Agreement::outcome_of(const Failure& failure) const {
  Outcome outcome = {failure.status(), node_.info().rank, {}};
  std::string_view(failure.what()).copy(outcome.message.data(), outcome.message.size() - 1);
  return outcome;
}

void Agreement::throw_if_failed(const Outcome& outcome) const {
  if (outcome.status == ANYCCL_OK) return;
  node_.throw_if_faulted();
  throw Failure(outcome.status, base::concat(activity_, ": on rank ", outcome.rank, ": ", outcome.message.data()),
                {outcome.rank});
}

// Within a host, the exchange is an all-gather in numbered rounds. In round k a member writes its data to its buffer
// k % 2, publishes k, waits until all peers have published at least k, and then reads their buffers k % 2.
//
// A buffer is never overwritten while a peer reads it. Say that rank 1 is slow, and is still reading rank 0's buffer 1
// from round 1. Rank 0 may enter round 2, which writes buffer 0. But it cannot reach round 3, which writes buffer 1
// again, before rank 1 has published 2, and rank 1 does that only when it has finished reading.
void Agreement::exchange(const void* mine, void* all, size_t bytes) {
  node_.throw_if_faulted();
  if (across_hosts_ != nullptr) return exchange_bytes(*across_hosts_, signature_, mine, all, bytes);
  Member& self = node_.member(node_.me());
  const uint64_t round = self.agreement_round.load() + 1;
  std::memcpy(self.agreement_data[round % 2].data(), mine, bytes);
  self.agreement_round.store(round);
  AwaitRound await(node_, round, activity_);
  run_to_completion(await);
  for (size_t member = 0; member < node_.size(); ++member)
    std::memcpy(static_cast<char*>(all) + member * bytes, node_.member(member).agreement_data[round % 2].data(), bytes);
}

}  // namespace anyccl::runtime
