#include "runtime/monitor/launch_check.hpp"

#include <algorithm>
#include <bit>

#include "base/hash.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {
namespace {

// The fields of a slot. The low bits of a call's number are enough to tell an older call from a newer one.
struct Claim {
  uint32_t hash;
  uint32_t call_and_member;

  size_t member() const { return call_and_member % kMaxMembers; }
  int32_t calls_after(Claim other) const {
    constexpr uint32_t kCallBits = ~uint32_t{kMaxMembers - 1};
    return static_cast<int32_t>((call_and_member & kCallBits) - (other.call_and_member & kCallBits));
  }
};

}  // namespace

class LaunchCheck::AwaitRoom final : public Operation {
 public:
  explicit AwaitRoom(LaunchCheck& check) : Operation(check.node_), check_(check) {}

  Progress advance() override { return (behind_ = check_.far_behind()).empty() ? Progress::done : Progress::none; }
  MemberSet missing() const override { return behind_; }

 private:
  LaunchCheck& check_;
  MemberSet behind_;
};

LaunchCheck::LaunchCheck(NodeGroup& node, CallComparer& comparer)
    : node_(node),
      comparer_(comparer),
      collectives_{node.header().collective_slots, {}},
      has_captured_message_(node.size()) {
  // A sender's slots are divided among its receivers.
  const auto slots_between = [&](size_t sender, size_t receiver) {
    const std::span<std::atomic<uint64_t>> all = node.member(sender).transfer_slots;
    const size_t each = std::min(all.size() / std::bit_ceil(node.size()), collectives_.slots.size());
    return all.subspan(receiver * each, each);
  };
  for (size_t member = 0; member < node.size(); ++member) {
    const MemberSet other = node.shares_process(member) ? MemberSet{} : MemberSet::of(member);
    collectives_.others |= other;
    sends_.push_back({slots_between(node.me(), member), other, ANYCCL_RECV});
    receives_.push_back({slots_between(member, node.me()), other, ANYCCL_SEND});
  }
}

void LaunchCheck::check(const Signature& signature, bool captured) {
  if (!signature.is_point_to_point()) {
    claim_or_compare(collectives_, signature.fingerprint(), captured);
    if (captured) has_captured_collective_.store(true);
  } else if (const std::optional<size_t> member = node_.member_of(signature.peer)) {
    Lane& lane = (signature.is_send() ? sends_ : receives_)[*member];
    claim_or_compare(lane, base::mix(base::mix(0, signature.count), signature.dtype), captured);
    if (captured) has_captured_message_[*member].store(true);
  }
  if (captured) has_captured_.store(true);
  // After a fault, the monitor looks at the record once to see whether results may be spoiled. With the fence, either
  // it sees this call there, or this thread sees the fault.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  node_.throw_if_faulted();
}

MemberSet LaunchCheck::peers_in_graphs() const {
  MemberSet peers;
  node_.peers().for_each([&](size_t member) {
    if (has_captured_collective_.load() || has_captured_message_[member].load()) peers.add(member);
  });
  return peers;
}

void LaunchCheck::claim_or_compare(Lane& lane, uint64_t fingerprint, bool captured) {
  lane.history = base::mix(lane.history, fingerprint);
  ++lane.calls;
  const Claim mine = {static_cast<uint32_t>(lane.history),
                      static_cast<uint32_t>(lane.calls * kMaxMembers + node_.me())};
  std::atomic<uint64_t>& slot = lane.slot(lane.calls);
  for (uint64_t word = slot.load();;) {
    const auto found = std::bit_cast<Claim>(word);
    if (found.calls_after(mine) == 0 && found.hash != mine.hash) refuse(lane, found.member());
    if (found.calls_after(mine) >= 0 || slot.compare_exchange_weak(word, std::bit_cast<uint64_t>(mine))) break;
  }
  if (captured) return;
  lane.last_launched = lane.calls;
  crowded_ |= lane.is_too_far_ahead_of(lane.all_have_made);
}

void LaunchCheck::refuse(const Lane& lane, size_t member) {
  compare_collectives(node_, member);
  comparer_.compare_all();
  node_.raise_and_throw(unrecorded_mismatch_fault(
      node_.info().rank, node_.rank_of(member), base::concat(lane.other_end ? "message " : "collective ", lane.calls)));
}

void LaunchCheck::wait_for_room() {
  AwaitRoom room(*this);
  run_to_completion(room);
  crowded_ = false;
}

MemberSet LaunchCheck::far_behind() {
  MemberSet behind = far_behind(collectives_);
  for (Lane& lane : sends_) behind |= far_behind(lane);
  for (Lane& lane : receives_) behind |= far_behind(lane);
  return behind;
}

MemberSet LaunchCheck::far_behind(Lane& lane) const {
  MemberSet behind;
  if (!lane.is_too_far_ahead_of(lane.all_have_made)) return behind;
  lane.all_have_made = lane.last_launched;
  lane.others.for_each([&](size_t member) {
    const CallRecord& calls = node_.member(member).calls;
    const uint32_t made = lane.other_end ? calls.transfer_count(*lane.other_end, node_.me())
                                         : static_cast<uint32_t>(calls.collective_count());
    if (static_cast<int32_t>(made - lane.all_have_made) < 0) lane.all_have_made = made;
    if (lane.is_too_far_ahead_of(made)) behind.add(member);
  });
  return behind;
}

}  // namespace anyccl::runtime
