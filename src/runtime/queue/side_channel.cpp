#include "runtime/queue/side_channel.hpp"

#include <algorithm>
#include <map>

#include "runtime/team/faults.hpp"

namespace anyccl::runtime {
namespace {

anyccl_collective opposite(const RecordedCall& transfer) {
  return transfer.signature.kind == ANYCCL_SEND ? ANYCCL_RECV : ANYCCL_SEND;
}

bool other_end_queued(const Team& team, size_t member, const RecordedCall& transfer) {
  const uint32_t theirs = team.member(member).calls.transfer_count(opposite(transfer), team.me());
  return static_cast<int32_t>(theirs - transfer.sequence) >= 0;
}

template <class Visitor>
void for_each_open_transfer(const Team& team, Visitor visit) {
  const uint64_t finished = team.calls().finished();
  for (const RecordedCall& transfer : team.calls().transfers_after(finished)) {
    if (const std::optional<size_t> member = team.member_of(transfer.signature.root)) visit(*member, transfer);
  }
}

[[noreturn]] void report_divergence(Team& team, size_t member, uint64_t known_bad) {
  const int rank = team.rank_of(team.me());
  const int other_rank = team.rank_of(member);
  std::optional<std::pair<Signature, Signature>> first;
  for (uint64_t sequence = known_bad; sequence > 0; --sequence) {
    const std::optional<RecordedCall> mine = team.calls().collective(sequence);
    const std::optional<RecordedCall> theirs = team.member(member).calls.collective(sequence);
    if (!mine || !theirs || (mine->history == theirs->history && mine->signature == theirs->signature)) break;
    if (mine->signature != theirs->signature) first = {mine->signature, theirs->signature};
  }
  if (first) team.raise_and_throw(mismatch_fault(rank, first->first, other_rank, first->second));
  const auto [low, high] = std::minmax(rank, other_rank);
  team.raise_and_throw({ANYCCL_MISMATCH,
                        base::concat("ranks disagree: ranks ", low, " and ", high,
                                     " made different calls at some point before collective ", known_bad,
                                     ", which has left their records"),
                        {low, high}});
}

}  // namespace

void record_parts(const Team& team, const Call& call) {
  team.peers().for_each([&](size_t member) {
    const int peer = team.rank_of(member);
    team.calls().add_part(part_signature(ANYCCL_SEND, call.dtype, peer, call.part_for(peer).bytes), member);
    team.calls().add_part(part_signature(ANYCCL_RECV, call.dtype, peer, call.part_from(peer).bytes), member);
  });
}

void compare_collectives(Team& team, size_t member) {
  const CallRecord& other = team.member(member).calls;
  const uint64_t sequence = std::min(team.calls().collective_count(), other.collective_count());
  const std::optional<RecordedCall> mine = team.calls().collective(sequence);
  const std::optional<RecordedCall> theirs = other.collective(sequence);
  if (mine && theirs && (mine->history != theirs->history || mine->signature != theirs->signature)) {
    report_divergence(team, member, sequence);
  }
}

void CallComparer::compare_all() {
  team_.peers().for_each([&](size_t member) { compare_collectives(team_, member); });
  compare_transfers();
}

void CallComparer::compare_transfers() {
  const std::lock_guard lock(mutex_);
  const int rank = team_.rank_of(team_.me());
  // Each member's transfers with this rank, by direction and sequence.
  std::map<size_t, std::map<std::pair<uint8_t, uint32_t>, Signature>> other_ends;
  uint64_t settled_up_to = team_.calls().queued();
  for (const RecordedCall& mine : team_.calls().transfers_after(transfers_agreed_up_to_)) {
    const int peer = mine.signature.root;
    const std::optional<size_t> member = team_.member_of(peer);
    const bool comparable = member && other_end_queued(team_, *member, mine);
    if (member && !comparable) settled_up_to = std::min(settled_up_to, mine.number - 1);
    if (comparable) {
      const auto [ends, is_new] = other_ends.try_emplace(*member);
      const std::pair key{static_cast<uint8_t>(opposite(mine)), mine.sequence};
      if (is_new || !ends->second.contains(key)) {
        for (const RecordedCall& call : team_.member(*member).calls.transfers_after(0)) {
          if (call.signature.root == rank) ends->second[{call.signature.kind, call.sequence}] = call.signature;
        }
      }
      const auto theirs = ends->second.find(key);
      if (theirs != ends->second.end() &&
          (theirs->second.count != mine.signature.count || theirs->second.dtype != mine.signature.dtype)) {
        const std::string own = describe(mine.signature);
        const std::string other = describe(theirs->second);
        team_.raise_and_throw(mine.signature.kind == ANYCCL_SEND ? pair_mismatch_fault(rank, own, peer, other)
                                                                 : pair_mismatch_fault(peer, other, rank, own));
      }
    }
  }
  transfers_agreed_up_to_ = settled_up_to;
}

MemberSet lagging(const Team& team, uint64_t collectives) {
  MemberSet behind;
  team.peers().for_each([&](size_t member) {
    if (team.member(member).calls.collective_count() < collectives) behind.add(member);
  });
  return behind;
}

MemberSet lost_and_needed(const Team& team, uint64_t finished_collectives, bool replaying) {
  MemberSet needed;
  const auto stopped_half_way = [&](size_t member) {
    const CallRecord& calls = team.member(member).calls;
    return calls.finished() < calls.queued();
  };
  const uint64_t queued_collectives = team.calls().collective_count();
  team.peers().for_each([&](size_t member) {
    const bool behind = team.member(member).calls.collective_count() < queued_collectives;
    if (replaying || (queued_collectives > finished_collectives && (behind || stopped_half_way(member))))
      needed.add(member);
  });
  for_each_open_transfer(team, [&](size_t member, const RecordedCall& transfer) {
    if (!other_end_queued(team, member, transfer) || stopped_half_way(member)) needed.add(member);
  });
  return team.gone(needed);
}

MemberSet suspects(const Team& team) {
  uint64_t fewest = team.calls().collective_count();
  team.peers().for_each(
      [&](size_t member) { fewest = std::min(fewest, team.member(member).calls.collective_count()); });
  MemberSet blamed = fewest < team.calls().collective_count() ? lagging(team, fewest + 1) : MemberSet{};
  for_each_open_transfer(team, [&](size_t member, const RecordedCall& transfer) {
    if (!other_end_queued(team, member, transfer)) blamed.add(member);
  });
  if (!blamed.empty()) return blamed;
  // All have queued it. One that is not waiting as well is stopped, or has not launched its graph.
  team.peers().for_each([&](size_t member) {
    if (team.member(member).waiting_since.load() == 0) blamed.add(member);
  });
  return blamed;
}

}  // namespace anyccl::runtime
