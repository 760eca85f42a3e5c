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
//
// Data with a single reader goes in boxes that the two ranks swap after each use: a rank writes into the very lines
// that it has just read, which its cache already owns. Between AMD's core complexes that is three times as fast as
// taking lines back from the reader. So a step must be done reading its inboxes before it writes its outboxes.
class Rounds {
 public:
  static size_t payload_bytes(size_t members);

  explicit Rounds(Team& team);

  // For what any peer may read. `bytes` decides where it lies, so writer and readers must give the same.
  // A rank may not read its own outbox back, since a peer may be writing to it by then.
  std::byte* outbox(size_t bytes) {
    return members_ == 2 && bytes > inline_bytes() ? outbox_for(1 - me_) : shared_box(me_, round_ + 1, bytes);
  }
  const std::byte* inbox(size_t member, size_t bytes) const {
    return members_ == 2 && bytes > inline_bytes() ? pair_box(member, 1 - member, !swapped_)
                                                   : shared_box(member, round_, bytes);
  }

  // For what only one peer reads, up to kSlotBytes / members.
  std::byte* outbox_for(size_t peer) {
    next_flags_ = kUsedPairBoxes;
    return pair_box(me_, peer, swapped_);
  }
  const std::byte* inbox_from(size_t peer) const { return pair_box(peer, me_, !swapped_); }

  // What travels beside the flag. Two ranks get a swapped box sooner than the mailbox's second line.
  size_t inline_bytes() const { return members_ == 2 ? kInlineBytes - kCacheLine : kInlineBytes; }

  void post(const Signature& signature, uint32_t flags) {
    flags |= std::exchange(next_flags_, 0);
    Mailbox& mailbox = this->mailbox(me_, ++round_);
    mailbox.signature = signature;
    mailbox.flags = flags;
    mailbox.round.store(round_, std::memory_order_release);
    // Peers are done with the next mailbox and not yet polling it, so its line can be fetched ahead.
    prefetch_for_writing(&this->mailbox(me_, round_ + 1));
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
    if (arrivals && complete()) {
      // The last to post sees the round complete at once, so sleepers are woken once and not by every post.
      team_.header().doorbell.ring();
      swapped_ ^= (flags_ & kUsedPairBoxes) != 0;
    }
    return arrivals;
  }

  bool complete() const { return missing_.empty(); }
  const MemberSet& missing() const { return missing_; }
  // The flags of all ranks, or-ed.
  uint32_t flags() const { return flags_; }

 private:
  static constexpr size_t kMailboxes = 4;
  static constexpr size_t kInlineBytes = kLinePair - 24;
  static constexpr uint32_t kUsedPairBoxes = uint32_t{1} << 31;

  struct alignas(kLinePair) Mailbox {
    std::atomic<uint32_t> round;
    uint32_t flags;
    Signature signature;
    std::array<std::byte, kInlineBytes> data;
  };
  static_assert(sizeof(Mailbox) == kLinePair);

  static void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));  // The builtin needs -mprfchw for this.
#else
    __builtin_prefetch(address, 1);
#endif
  }
  static size_t slots_offset(size_t members);

  Mailbox& mailbox(size_t member, uint32_t round) const { return mailboxes_[member * kMailboxes + round % kMailboxes]; }
  std::byte* shared_box(size_t member, uint32_t round, size_t bytes) const {
    return bytes <= kInlineBytes ? mailbox(member, round).data.data() : slots_ + (member * 2 + round % 2) * kSlotBytes;
  }
  std::byte* pair_box(size_t from, size_t to, bool swapped) const {
    return pair_boxes_ + (swapped ? to * members_ + from : from * members_ + to) * pair_box_bytes_;
  }
  [[noreturn]] void report_mismatch(size_t member, const Signature& theirs) const;

  Team& team_;
  size_t members_;
  size_t me_;
  Mailbox* mailboxes_;
  std::byte* slots_;
  std::byte* pair_boxes_;
  size_t pair_box_bytes_;
  uint32_t round_ = 0;
  uint32_t flags_ = 0;
  uint32_t next_flags_ = 0;
  bool swapped_ = false;
  Signature signature_;
  MemberSet missing_;
};

}  // namespace anyccl::runtime::shm
