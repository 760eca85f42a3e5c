#include "runtime/node/shrink_watch.hpp"

#include <algorithm>
#include <thread>

#include "base/stopwatch.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/node/survivors.hpp"

namespace anyccl::runtime {
namespace {

using ShrinkState = ShrinkRecord::State;

constexpr auto kWaitForOthersToFail = std::chrono::milliseconds(500);

ShrinkRecord shrink_record_of(const NodeGroup& node, size_t member) {
  return node.member(member).shrink.read().value_or(ShrinkRecord());
}

}  // namespace

ShrinkWatch::ShrinkWatch(NodeGroup& parent, const Signature& signature, const MemberSet& kept)
    : parent_(parent),
      record_{.state = ShrinkState::waiting, .signature = signature, .kept = kept},
      needs_all_(signature.count != 0) {
  const ShrinkRecord previous = shrink_record_of(parent_, parent_.me());
  record_.attempt = previous.attempt + (previous.state == ShrinkState::failed ? 1 : 0);
  publish();
}

void ShrinkWatch::keep_only(const MemberSet& kept) {
  record_.kept = kept;
  needs_all_ = true;
  publish();
}

void ShrinkWatch::stop_waiting() {
  if (record_.state != ShrinkState::waiting) return;
  record_.state = ShrinkState::over;
  publish();
}

void ShrinkWatch::publish_failure(const Failure& failure) {
  parent_.peers().for_each([&](size_t member) {
    const ShrinkRecord theirs = shrink_record_of(parent_, member);
    const bool waits_for_us = theirs.state == ShrinkState::waiting && theirs.kept.contains(parent_.me());
    if (waits_for_us || theirs.state == ShrinkState::failed)
      record_.attempt = std::max(record_.attempt, theirs.attempt);
  });
  record_.state = ShrinkState::failed;
  write_fault(failure, record_.failure);
  publish();
  for (base::Stopwatch stopwatch; stopwatch.read() < kWaitForOthersToFail && !have_all_failed();)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void ShrinkWatch::catch_up() {
  record_.kept.for_each([&](size_t member) {
    const ShrinkRecord theirs = shrink_record_of(parent_, member);
    if (theirs.state != ShrinkState::waiting || theirs.signature != record_.signature) return;
    if (theirs.attempt <= record_.attempt) return;
    record_.attempt = theirs.attempt;
    publish();
  });
}

// A mismatch also ends the shrinks of ranks that this one does not keep, if a rank that it does keep has kept them.
bool ShrinkWatch::have_all_failed() const {
  MemberSet concerned = record_.kept;
  MemberSet failed = parent_.gone(parent_.peers());
  for (size_t member = 0; member < parent_.size(); ++member) {
    const ShrinkRecord theirs = shrink_record_of(parent_, member);
    const bool has_just_failed = theirs.state == ShrinkState::failed && theirs.attempt >= record_.attempt;
    if (has_just_failed || theirs.attempt > record_.attempt) failed.add(member);
    if (has_just_failed && record_.kept.contains(member)) concerned |= theirs.kept;
  }
  concerned |= failed;
  return concerned == failed;
}

std::optional<Failure> ShrinkWatch::find_fault() {
  if (record_.state != ShrinkState::waiting) return std::nullopt;
  catch_up();
  MemberSet others = record_.kept;
  others.remove(parent_.me());
  // This is read first, so that the checks below see the failure that a member has published before it left.
  const MemberSet gone = parent_.gone(others);
  std::optional<Failure> fault;
  others.for_each([&](size_t member) {
    if (fault || (gone.contains(member) && !needs_all_)) return;
    fault = conflict_with(member, needs_all_ && !gone.empty());
    if (!fault) fault = collective_instead(member);
  });
  if (!fault && needs_all_ && !gone.empty()) return lost_fault(parent_, gone, describe(record_.signature));
  return fault;
}

std::optional<Failure> ShrinkWatch::conflict_with(size_t member, bool has_lost_a_member) const {
  const ShrinkRecord theirs = shrink_record_of(parent_, member);
  if (theirs.state == ShrinkState::over || !theirs.kept.contains(parent_.me())) return std::nullopt;
  const bool same_call = theirs.signature == record_.signature;
  if (theirs.state == ShrinkState::failed) {
    const bool concerns_us = same_call || theirs.failure.status == ANYCCL_MISMATCH;
    return concerns_us && theirs.attempt >= record_.attempt ? std::optional(read_fault(theirs.failure)) : std::nullopt;
  }
  if (same_call && needs_all_ && record_.signature.count == 0 && has_started_over(parent_, member)) {
    const int rank = parent_.rank_of(member);
    return Failure(ANYCCL_ABORTED, base::concat("comm_shrink: rank ", rank, " has failed and is trying again"), {rank});
  }
  // A rank in a later attempt has met the same loss, and this one may follow it once it has been told of that.
  if (has_lost_a_member && theirs.attempt > record_.attempt) return std::nullopt;
  // A rank in an earlier attempt is about to fail, and may then make the same call as ours.
  if (same_call || theirs.attempt < record_.attempt || parent_.gone(MemberSet::of(member)).contains(member))
    return std::nullopt;
  return mismatch_fault(parent_.info().rank, record_.signature, parent_.rank_of(member), theirs.signature);
}

// A member that waits for this rank in a collective will not come. If there is a fault or a rank is gone, however, that
// collective is about to fail, and the member may well shrink next.
std::optional<Failure> ShrinkWatch::collective_instead(size_t member) const {
  const Member& other = parent_.member(member);
  const size_t me = parent_.me();
  const bool waits_for_us = (other.waiting_for[me / 64].load() >> (me % 64) & 1) != 0;
  const std::optional<RecordedCall> call = other.calls.collective(parent_.calls().collective_count() + 1);
  if (!waits_for_us || !call || parent_.faulted() || !parent_.gone(parent_.peers()).empty()) return std::nullopt;
  Failure mismatch = mismatch_fault(parent_.info().rank, record_.signature, parent_.rank_of(member), call->signature);
  parent_.raise(mismatch);
  return mismatch;
}

}  // namespace anyccl::runtime
