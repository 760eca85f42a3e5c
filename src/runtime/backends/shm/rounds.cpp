#include "runtime/backends/shm/rounds.hpp"

#include "base/align.hpp"
#include "runtime/team/faults.hpp"

namespace anyccl::runtime::shm {

size_t Rounds::slots_offset(size_t members) { return base::round_up(members * kMailboxes * sizeof(Mailbox), 4096); }

size_t Rounds::payload_bytes(size_t members) { return slots_offset(members) + members * 3 * kSlotBytes; }

Rounds::Rounds(Team& team)
    : team_(team),
      members_(team.size()),
      me_(team.me()),
      mailboxes_(reinterpret_cast<Mailbox*>(team.payload())),
      slots_(team.payload() + slots_offset(members_)),
      pair_boxes_(slots_ + members_ * 2 * kSlotBytes),
      pair_box_bytes_(base::round_down(kSlotBytes / members_, kCacheLine)) {}

void Rounds::report_mismatch(size_t member, const Signature& theirs) const {
  team_.raise_and_throw(mismatch_fault(team_.rank_of(me_), signature_, team_.rank_of(member), theirs));
}

}  // namespace anyccl::runtime::shm
