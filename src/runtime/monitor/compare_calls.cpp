#include "runtime/monitor/compare_calls.hpp"

#include <algorithm>
#include <map>

#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

anyccl_collective opposite(const RecordedCall& transfer) {
  return transfer.signature.is_send() ? ANYCCL_RECV : ANYCCL_SEND;
}

bool other_end_queued(const NodeGroup& node, size_t member, const RecordedCall& transfer) {
  const uint32_t theirs = node.member(member).calls.transfer_count(opposite(transfer), node.me());
  return static_cast<int32_t>(theirs - transfer.sequence) >= 0;
}

template <class Visitor>
void for_each_open_transfer(const NodeGroup& node, Visitor visit) {
  const uint64_t finished = node.calls().finished();
  for (const RecordedCall& transfer : node.calls().transfers_after(finished)) {
    if (const std::optional<size_t> member = node.member_of(transfer.signature.peer)) visit(*member, transfer);
  }
}

[[noreturn]] void report_divergence(NodeGroup& node, size_t member, uint64_t known_bad) {
  const int rank = node.rank_of(node.me());
  const int other_rank = node.rank_of(member);
  std::optional<std::pair<Signature, Signature>> first;
  for (uint64_t sequence = known_bad; sequence > 0; --sequence) {
    const std::optional<RecordedCall> mine = node.calls().collective(sequence);
    const std::optional<RecordedCall> theirs = node.member(member).calls.collective(sequence);
    if (!mine || !theirs || (mine->history == theirs->history && mine->signature == theirs->signature)) break;
    if (mine->signature != theirs->signature) first = {mine->signature, theirs->signature};
  }
  if (first) node.raise_and_throw(mismatch_fault(rank, first->first, other_rank, first->second));
  node.raise_and_throw(unrecorded_mismatch_fault(rank, other_rank, base::concat("collective ", known_bad)));
}

}  // namespace

Failure unrecorded_mismatch_fault(int rank, int other_rank, const std::string& before) {
  const auto [low, high] = std::minmax(rank, other_rank);
  return {ANYCCL_MISMATCH,
          base::concat("ranks disagree: ranks ", low, " and ", high, " made different calls at some point before ",
                       before, ", which has left their records"),
          {low, high}};
}

void compare_collectives(NodeGroup& node, size_t member) {
  const CallRecord& other = node.member(member).calls;
  const uint64_t sequence = std::min(node.calls().collective_count(), other.collective_count());
  const std::optional<RecordedCall> mine = node.calls().collective(sequence);
  const std::optional<RecordedCall> theirs = other.collective(sequence);
  if (mine && theirs && (mine->history != theirs->history || mine->signature != theirs->signature)) {
    report_divergence(node, member, sequence);
  }
}

void CallComparer::compare_all() {
  node_.peers().for_each([&](size_t member) { compare_collectives(node_, member); });
  compare_transfers();
}

void CallComparer::compare_transfers() {
  const std::lock_guard lock(mutex_);
  const int rank = node_.rank_of(node_.me());
  // This holds each member's sends to and receives from this rank, by their direction and sequence number.
  std::map<size_t, std::map<std::pair<uint8_t, uint32_t>, Signature>> other_ends;
  uint64_t settled_up_to = node_.calls().queued();
  for (const RecordedCall& mine : node_.calls().transfers_after(transfers_agreed_up_to_)) {
    const int peer = mine.signature.peer;
    const std::optional<size_t> member = node_.member_of(peer);
    const bool comparable = member && other_end_queued(node_, *member, mine);
    if (member && !comparable) settled_up_to = std::min(settled_up_to, mine.number - 1);
    if (comparable) {
      const auto [ends, is_new] = other_ends.try_emplace(*member);
      const std::pair key{static_cast<uint8_t>(opposite(mine)), mine.sequence};
      if (is_new || !ends->second.contains(key)) {
        for (const RecordedCall& call : node_.member(*member).calls.transfers_after(0)) {
          if (call.signature.peer == rank) ends->second[{call.signature.collective, call.sequence}] = call.signature;
        }
      }
      const auto theirs = ends->second.find(key);
      if (theirs != ends->second.end() &&
          (theirs->second.count != mine.signature.count || theirs->second.dtype != mine.signature.dtype)) {
        const std::string own = describe(mine.signature);
        const std::string other = describe(theirs->second);
        node_.raise_and_throw(mine.signature.is_send() ? pair_mismatch_fault(rank, own, peer, other)
                                                       : pair_mismatch_fault(peer, other, rank, own));
      }
    }
  }
  transfers_agreed_up_to_ = settled_up_to;
}

MemberSet lagging(const NodeGroup& node, uint64_t collectives) {
  MemberSet behind;
  node.peers().for_each([&](size_t member) {
    if (node.member(member).calls.collective_count() < collectives) behind.add(member);
  });
  return behind;
}

MemberSet lost_and_needed(const NodeGroup& node, uint64_t finished_collectives, MemberSet needed) {
  const auto stopped_half_way = [&](size_t member) {
    const CallRecord& calls = node.member(member).calls;
    return calls.finished() < calls.queued();
  };
  const uint64_t queued_collectives = node.calls().collective_count();
  node.peers().for_each([&](size_t member) {
    const bool behind = node.member(member).calls.collective_count() < queued_collectives;
    if (queued_collectives > finished_collectives && (behind || stopped_half_way(member))) needed.add(member);
  });
  for_each_open_transfer(node, [&](size_t member, const RecordedCall& transfer) {
    if (!other_end_queued(node, member, transfer) || stopped_half_way(member)) needed.add(member);
  });
  return node.gone(needed);
}

MemberSet suspects(const NodeGroup& node) {
  uint64_t fewest = node.calls().collective_count();
  node.peers().for_each(
      [&](size_t member) { fewest = std::min(fewest, node.member(member).calls.collective_count()); });
  MemberSet blamed = fewest < node.calls().collective_count() ? lagging(node, fewest + 1) : MemberSet{};
  for_each_open_transfer(node, [&](size_t member, const RecordedCall& transfer) {
    if (!other_end_queued(node, member, transfer)) blamed.add(member);
  });
  if (!blamed.empty()) return blamed;
  // All members have queued the call. One that is not waiting for it too must be stopped, or has not launched its
  // graph.
  node.peers().for_each([&](size_t member) {
    if (node.member(member).waiting_since.load() == 0) blamed.add(member);
  });
  return blamed;
}

}  // namespace anyccl::runtime
