#include "runtime/node/call_record.hpp"

#include <algorithm>

namespace anyccl::runtime {
namespace {

template <class Ring>
void collect(const Ring& ring, uint64_t total, size_t at_most, std::vector<RecordedCall>& calls) {
  const auto kept = std::min<uint64_t>({total, ring.size(), at_most});
  for (uint64_t i = total - kept + 1; i <= total; ++i) {
    const std::optional<RecordedCall> call = ring[i % ring.size()].read();
    if (call && call->signature.kind != CallKind::all_to_all_v_part) calls.push_back(*call);
  }
}

}  // namespace

std::optional<RecordedCall> CallRecord::Entry::read() const {
  std::array<uint64_t, kWords> words{};
  for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_acquire);
  if (words[0] == 0 || words_[0].load(std::memory_order_acquire) != words[0]) return std::nullopt;
  return std::bit_cast<RecordedCall>(words);
}

void CallRecord::add_transfer(uint64_t number, const Signature& signature, std::optional<size_t> peer) {
  std::atomic<uint32_t>* count = peer ? &(signature.is_send() ? sent_ : received_)[*peer] : nullptr;
  const uint32_t sequence = count != nullptr ? count->load(std::memory_order_relaxed) + 1 : 0;
  const uint64_t total = transfer_total_.load(std::memory_order_relaxed) + 1;
  transfers_[total % transfers_.size()].write(number, sequence, 0, signature);
  transfer_total_.store(total, std::memory_order_release);
  if (count != nullptr) count->store(sequence, std::memory_order_release);
}

std::optional<RecordedCall> CallRecord::collective(uint64_t sequence) const {
  const std::optional<RecordedCall> call = collectives_[sequence % collectives_.size()].read();
  return call && call->sequence == static_cast<uint32_t>(sequence) ? call : std::nullopt;
}

std::vector<RecordedCall> CallRecord::transfers_after(uint64_t number) const {
  std::vector<RecordedCall> calls;
  const uint64_t total = transfer_total_.load(std::memory_order_acquire);
  for (uint64_t i = total; i > 0 && total - i < transfers_.size(); --i) {
    const std::optional<RecordedCall> call = transfers_[i % transfers_.size()].read();
    // A newer call in an older place means that the writer has gone round the ring while we were reading.
    if (!call || call->number <= number || (!calls.empty() && call->number > calls.back().number)) break;
    calls.push_back(*call);
  }
  std::ranges::reverse(calls);
  return calls;
}

std::vector<RecordedCall> CallRecord::recent(size_t at_most) const {
  std::vector<RecordedCall> calls;
  collect(collectives_, collective_count(), at_most, calls);
  collect(transfers_, transfer_total_.load(std::memory_order_acquire), at_most, calls);
  std::ranges::sort(calls, {}, &RecordedCall::number);
  if (calls.size() > at_most) calls.erase(calls.begin(), calls.end() - static_cast<ptrdiff_t>(at_most));
  return calls;
}

}  // namespace anyccl::runtime
