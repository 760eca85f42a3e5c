#pragma once

#include <array>
#include <atomic>

#include "runtime/backends/shm/tuning.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime::shm {

// The one way in which collectives synchronise. In a round, every rank fills its outbox, posts, and waits until all
// have posted; then it may read their outboxes until it posts again. Outboxes alternate, so no acknowledgement is
// needed: a rank that sees everybody in round k knows that nobody reads round k-1 any more.
//
// Each post carries the call's signature in the same cache line as its flag, so a mismatch is found before any data
// is used, at no extra cost. A few bytes of data fit in that line too.
class Rounds {
 public:
  static size_t payload_bytes(size_t members);

  explicit Rounds(Team& team);

  // `bytes` decides where the data lies, so writer and readers must give the same.
  std::byte* outbox(size_t bytes) const { return box(me_, round_ + 1, bytes); }
  const std::byte* inbox(size_t member, size_t bytes) const { return box(member, round_, bytes); }

  void post(const Signature& signature, uint32_t flags) {
    Mailbox& mailbox = this->mailbox(me_, ++round_);
    mailbox.signature = signature;
    mailbox.flags = flags;
    mailbox.round.store(round_, std::memory_order_release);
    signature_ = signature;
    flags_ = flags;
    missing_ = team_.peers();
  }

  // Notes who has arrived since the last look, and returns whether anybody has. Throws on a mismatch.
  bool poll() {
    bool arrivals = false;
    missing_.for_each([&](size_t member) {
      const Mailbox& mailbox = this->mailbox(member, round_);
      if (mailbox.round.load(std::memory_order_acquire) != round_) return;
      if (mailbox.signature != signature_) report_mismatch(member, mailbox.signature);
      flags_ |= mailbox.flags;
      missing_.remove(member);
      arrivals = true;
    });
    // The last to post sees the round complete at once, so sleepers are woken once and not by every post.
    if (arrivals && complete()) team_.header().doorbell.ring();
    return arrivals;
  }

  bool complete() const { return missing_.empty(); }
  const MemberSet& missing() const { return missing_; }
  // The flags of all ranks, or-ed.
  uint32_t flags() const { return flags_; }

 private:
  static constexpr size_t kMailboxes = 4;

  struct alignas(kLinePair) Mailbox {
    std::atomic<uint32_t> round;
    uint32_t flags;
    Signature signature;
    std::array<std::byte, kLinePair - 24> data;
  };
  static_assert(sizeof(Mailbox) == kLinePair);

  static size_t slots_offset(size_t members);

  Mailbox& mailbox(size_t member, uint32_t round) const { return mailboxes_[member * kMailboxes + round % kMailboxes]; }
  std::byte* box(size_t member, uint32_t round, size_t bytes) const {
    if (bytes <= sizeof(Mailbox::data)) return mailbox(member, round).data.data();
    return slots_ + (member * 2 + round % 2) * kSlotBytes;
  }
  [[noreturn]] void report_mismatch(size_t member, const Signature& theirs) const;

  Team& team_;
  size_t me_;
  Mailbox* mailboxes_;
  std::byte* slots_;
  uint32_t round_ = 0;
  uint32_t flags_ = 0;
  Signature signature_;
  MemberSet missing_;
};

}  // namespace anyccl::runtime::shm
