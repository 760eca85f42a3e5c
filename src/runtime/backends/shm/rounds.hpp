#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "runtime/backends/shm/tuning.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::shm {

// The one protocol by which the collectives of `shm` synchronise. It takes no lock and sends no acknowledgement.
//
// A collective is a series of numbered rounds. In round k a rank
//   1. writes its data to its send buffer for round k,
//   2. posts, by storing k in its flag line with release order,
//   3. polls the peers' flag lines with acquire order until all show k, and
//   4. reads the peers' buffers for round k, which it may do until it posts again.
//
// The invariant is that no rank is ever more than one round ahead of another, because nobody can post k + 1 before all
// have posted k. A rank that has seen all posts of round k therefore knows that all have finished reading round k - 1.
// So two send buffers, used in turn, are enough. With two ranks and buffers A and B:
//
//   rank 0:  write A, post 1 | sees 1, reads, write B, post 2 | waits ...           | sees 2, reads, write A, post 3
//   rank 1:  write A, post 1 | sees 1, is slow to read rank 0's A ...  write B, post 2 |
//
// Rank 0 runs ahead into round 2 while rank 1 still reads its A, which is safe since round 2 uses B. It writes A again
// only after rank 1's post of 2, and that post comes after rank 1 has finished reading.
//
// Each post carries the fingerprint of the call's signature in the flag's own cache line, so a mismatch is found before
// any data is used, and at no extra cost. A few bytes of data fit in that line too. For the error message, each rank
// also leaves its whole signature in a line that peers read only after a mismatch. It writes that line after its first
// post, where the write delays nobody. The line then stays as it is, because its writer meets the same mismatch and
// cannot go on to another call.
//
// Data that only one peer reads goes in a pair buffer. Two ranks have one for each direction, and swap them after each
// round that used them. A rank thus writes into the very lines that it has just read, which its cache already holds.
// Between AMD's core complexes that is three times as fast as taking lines back from the reader. The price is that a
// step must finish reading its receive buffers before it writes its send buffers.
//
// tests/models/rounds.pml and rounds.cpp are models of this protocol, and must change with it.
class Rounds {
 public:
  static size_t payload_bytes(size_t members);

  explicit Rounds(NodeGroup& node);

  // The buffers for data that any peer may read. `bytes` decides where the data lies, so the writer and the readers
  // must give the same number. A rank may not read its own send buffer back, since a peer may be writing to it by then.
  std::byte* send_buffer(size_t bytes) {
    if (members_ != 2 || bytes <= inline_bytes()) return shared_buffer(me_, round_ + 1, bytes);
    use_pair_buffers();
    return send_buffer_for(1 - me_);
  }
  const std::byte* recv_buffer(size_t member, size_t bytes) const {
    return members_ == 2 && bytes > inline_bytes() ? pair_buffer(member, 1 - member, !swapped_)
                                                   : shared_buffer(member, round_, bytes);
  }

  // The buffers for data that only one peer reads. Each holds pair_buffer_bytes(). A rank that writes to one must call
  // use_pair_buffers() before it posts.
  void use_pair_buffers() { next_flags_ = kUsedPairBuffers; }
  std::byte* send_buffer_for(size_t peer) const { return pair_buffer(me_, peer, swapped_); }
  const std::byte* recv_buffer_from(size_t peer) const { return pair_buffer(peer, me_, !swapped_); }

  // How much data travels beside the flag. Between two ranks a pair buffer arrives sooner than the flag's second cache
  // line would, so they use only the first.
  size_t inline_bytes() const { return members_ == 2 ? kInlineBytes - kCacheLine : kInlineBytes; }

  // These two go around the first post of each call.
  void begin_call(const Signature& signature) { fingerprint_ = signature.fingerprint(); }
  void publish_signature(const Signature& signature) {
    if (std::exchange(published_, fingerprint_) == fingerprint_) return;
    for (size_t i = 0; i < Signature::kWords; ++i)
      signatures_[me_].words[i].store(signature.word(i), std::memory_order_relaxed);
  }

  void post(uint32_t flags) {
    flags |= std::exchange(next_flags_, 0);
    FlagLine& line = flag_line(me_, ++round_);
    line.fingerprint = fingerprint_;
    line.flags = flags;
    line.round.store(round_, std::memory_order_release);
    // The peers have finished with the next flag line and do not poll it yet, so it can be fetched ahead. That is why a
    // rank has more than two of them.
    prefetch_for_writing(&flag_line(me_, round_ + 1));
    fenced_ = false;
    flags_ = flags;
    missing_ = node_.peers();
  }

  // Notes which peers have posted since the last poll, and returns whether any has. It throws on a mismatch.
  bool poll() {
    // The fence is for speed alone. It keeps this rank from polling the peers' lines until its own post is visible,
    // since an early poll takes a line away from a peer that is about to write it. It stands here and not in post(), so
    // that what the rank does in between overlaps with its stores.
    if (!std::exchange(fenced_, true)) std::atomic_thread_fence(std::memory_order_seq_cst);
    bool arrivals = false;
    missing_.for_each([&](size_t member) {
      const FlagLine& line = flag_line(member, round_);
      if (line.round.load(std::memory_order_acquire) != round_) return;
      if (line.fingerprint != fingerprint_) report_mismatch(member, line.fingerprint);
      flags_ |= line.flags;
      missing_.remove(member);
      arrivals = true;
    });
    if (arrivals && complete()) {
      // The last rank to post sees the round complete at once. Ringing here, and not at each post, wakes sleepers once.
      node_.header().doorbell.ring();
      swapped_ ^= (flags_ & kUsedPairBuffers) != 0;
    }
    return arrivals;
  }

  bool complete() const { return missing_.empty(); }
  const MemberSet& missing() const { return missing_; }
  // No rank can leave a call while a round of it is incomplete. So a peer that is gone is lost even if it has posted.
  const MemberSet& required() const { return node_.peers(); }
  // The bitwise or of the flags that all ranks have posted in this round.
  uint32_t flags() const { return flags_; }

 private:
  static constexpr size_t kFlagLines = 4;
  // A fold reads many buffers side by side. If they all began at the start of a page, they would compete for the same
  // sets of the cache.
  static constexpr size_t kStagger = 3 * kLinePair;
  static constexpr size_t kSlotStride = kSlotBytes + kStagger;
  static constexpr size_t kInlineBytes = kLinePair - 16;
  static constexpr uint32_t kUsedPairBuffers = uint32_t{1} << 31;

  struct alignas(kLinePair) FlagLine {
    std::atomic<uint32_t> round;
    uint32_t flags;
    uint64_t fingerprint;
    std::array<std::byte, kInlineBytes> data;
  };
  static_assert(sizeof(FlagLine) == kLinePair);

  struct alignas(kLinePair) SignatureLine {
    std::array<std::atomic<uint64_t>, Signature::kWords> words;
  };

  static void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));  // The builtin needs -mprfchw for this.
#else
    __builtin_prefetch(address, 1);
#endif
  }
  static size_t signatures_offset(size_t members);
  static size_t slots_offset(size_t members);

  FlagLine& flag_line(size_t member, uint32_t round) const {
    return flag_lines_[member * kFlagLines + round % kFlagLines];
  }
  std::byte* shared_buffer(size_t member, uint32_t round, size_t bytes) const {
    return bytes <= kInlineBytes ? flag_line(member, round).data.data()
                                 : slots_ + (member * 2 + round % 2) * kSlotStride;
  }
  std::byte* pair_buffer(size_t from, size_t to, bool swapped) const {
    return pair_buffers_ + (swapped ? to * members_ + from : from * members_ + to) * pair_stride_;
  }
  Signature published_signature(size_t member, uint64_t fingerprint) const;
  [[noreturn]] void report_mismatch(size_t member, uint64_t fingerprint) const;

  NodeGroup& node_;
  size_t members_;
  size_t me_;
  FlagLine* flag_lines_;
  SignatureLine* signatures_;
  std::byte* slots_;
  std::byte* pair_buffers_;
  size_t pair_stride_;
  uint32_t round_ = 0;
  uint32_t flags_ = 0;
  uint32_t next_flags_ = 0;
  bool swapped_ = false;
  bool fenced_ = true;
  uint64_t fingerprint_ = 0;
  uint64_t published_ = Signature().fingerprint();  // That of the signature line, which starts as zeros.
  MemberSet missing_;
};

}  // namespace anyccl::runtime::shm
