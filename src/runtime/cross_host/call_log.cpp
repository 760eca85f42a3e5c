#include "runtime/cross_host/call_log.hpp"

#include <algorithm>

#include "runtime/monitor/compare_calls.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime::cross_host {
namespace {

// The log grows this long only while the channel fails. An excerpt then stays well below the 8 MB of PyTorch's store.
constexpr size_t kMostLogged = 1 << 17;
constexpr size_t kMostSent = 1 << 16;

}  // namespace

void CallLog::catch_up(const CallRecord& record, int rank) {
  const std::lock_guard lock(mutex_);
  const uint64_t count = record.collective_count();
  const uint64_t known = calls_.empty() ? 0 : calls_.back().sequence;
  const uint64_t overwritten = count - std::min<uint64_t>(count, CallRecord::kKept);
  for (uint64_t sequence = std::max(known, overwritten) + 1; sequence <= count; ++sequence) {
    if (const std::optional<RecordedCall> call = record.collective(sequence))
      calls_.push_back({sequence, call->history, rank, call->signature});
  }
  while (calls_.size() > kMostLogged) calls_.pop_front();
}

void CallLog::forget_before(uint64_t sequence) {
  const std::lock_guard lock(mutex_);
  while (calls_.size() > 1 && calls_.front().sequence < sequence) calls_.pop_front();
}

LoggedCall CallLog::newest() const {
  const std::lock_guard lock(mutex_);
  return calls_.empty() ? LoggedCall{} : calls_.back();
}

std::optional<bool> CallLog::agrees_with(const LoggedCall& other) const {
  const std::lock_guard lock(mutex_);
  const auto own = std::ranges::lower_bound(calls_, other.sequence, {}, &LoggedCall::sequence);
  if (own == calls_.end() || own->sequence != other.sequence) return std::nullopt;
  return own->history == other.history;
}

std::vector<LoggedCall> CallLog::excerpt() const {
  const std::lock_guard lock(mutex_);
  return {calls_.begin(), calls_.begin() + static_cast<ptrdiff_t>(std::min(calls_.size(), kMostSent))};
}

std::optional<Failure> first_difference(std::span<const LoggedCall> one, std::span<const LoggedCall> other) {
  std::optional<Failure> unrecorded;
  for (const LoggedCall& call : one) {
    const auto twin = std::ranges::lower_bound(other, call.sequence, {}, &LoggedCall::sequence);
    if (twin == other.end() || twin->sequence != call.sequence) continue;
    if (twin->signature != call.signature)
      return mismatch_fault(call.rank, call.signature, twin->rank, twin->signature);
    if (twin->history != call.history && !unrecorded)
      unrecorded = unrecorded_mismatch_fault(call.rank, twin->rank, base::concat("collective ", call.sequence));
  }
  return unrecorded;
}

}  // namespace anyccl::runtime::cross_host
