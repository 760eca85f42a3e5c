#include "runtime/backends/shm/rounds.hpp"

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

size_t Rounds::payload_bytes(size_t members) { return slots_offset(members) + members * 3 * kSlotBytes; }

Rounds::Rounds(NodeGroup& node)
    : node_(node),
      members_(node.size()),
      me_(node.me()),
      flag_lines_(reinterpret_cast<FlagLine*>(node.payload())),
      signatures_(reinterpret_cast<SignatureLine*>(node.payload() + signatures_offset(members_))),
      slots_(node.payload() + slots_offset(members_)),
      pair_buffers_(slots_ + members_ * 2 * kSlotBytes),
      pair_buffer_bytes_(base::round_down(kSlotBytes / members_, kCacheLine)) {}

void Rounds::report_mismatch(size_t member) const {
  node_.raise_and_throw(mismatch_fault(node_.rank_of(me_), signatures_[me_].signature, node_.rank_of(member),
                                       signatures_[member].signature));
}

}  // namespace anyccl::runtime::shm
