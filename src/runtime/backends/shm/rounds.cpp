#include "runtime/backends/shm/rounds.hpp"

#include <thread>

#include "base/align.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime::shm {

// The signatures have pages of their own, so that no prefetcher takes them from their writer along with the flag lines.
size_t Rounds::signatures_offset(size_t members) {
  return base::round_up(members * kFlagLines * sizeof(FlagLine), 4096);
}

size_t Rounds::slots_offset(size_t members) {
  return signatures_offset(members) + base::round_up(members * sizeof(SignatureLine), 4096);
}

size_t Rounds::payload_bytes(size_t members) {
  const size_t pair_buffers = members * members * (pair_buffer_bytes(members) + kStagger);
  return base::round_up(slots_offset(members) + members * 2 * kSlotStride + pair_buffers, 4096);
}

Rounds::Rounds(NodeGroup& node)
    : node_(node),
      members_(node.size()),
      me_(node.me()),
      flag_lines_(reinterpret_cast<FlagLine*>(node.payload())),
      signatures_(reinterpret_cast<SignatureLine*>(node.payload() + signatures_offset(members_))),
      slots_(node.payload() + slots_offset(members_)),
      pair_buffers_(slots_ + members_ * 2 * kSlotStride),
      pair_stride_(pair_buffer_bytes(members_) + kStagger) {}

// The member may not have written its line yet. If it was stopped or killed just before that, its call stays unknown.
Signature Rounds::published_signature(size_t member, uint64_t fingerprint) const {
  using namespace std::chrono_literals;
  for (const base::Clock::time_point until = base::Clock::now() + 500ms; base::Clock::now() < until;) {
    std::array<uint64_t, Signature::kWords> words{};
    for (size_t i = 0; i < words.size(); ++i) words[i] = signatures_[member].words[i].load(std::memory_order_relaxed);
    const auto signature = std::bit_cast<Signature>(words);
    if (signature.fingerprint() == fingerprint) return signature;
    std::this_thread::yield();
  }
  return {.kind = CallKind::unknown};
}

void Rounds::report_mismatch(size_t member, uint64_t fingerprint) const {
  node_.raise_and_throw(mismatch_fault(node_.rank_of(me_), published_signature(me_, fingerprint_),
                                       node_.rank_of(member), published_signature(member, fingerprint)));
}

}  // namespace anyccl::runtime::shm
