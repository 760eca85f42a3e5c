// Links carry the packs of a collective from one rank to the others. There are two: LlLink has the lower latency, and
// StagedLink the higher bandwidth. Both write to the receiver's channel, so that a rank polls and reads only its own
// memory. There, each hop and sender has a slot, and the slots of a hop lie back to back.
//
// Once a link has given up, it sends nothing more, and all that it receives is NaN.
//
// tests/models/packets.pml and barrier.pml are models of these protocols, and must change with them.
#pragma once

#include "device/direct/access.hpp"
#include "device/direct/barrier.hpp"
#include "device/direct/batch.hpp"
#include "device/direct/packets.hpp"

namespace anyccl::device::direct {

ANYCCL_DEVICE uint32_t slot_of(const Arguments& call, int hop, int sender) {
  return static_cast<uint32_t>(hop * call.size + sender) * call.slot_packs;
}

// Keeps the LL protocol (see LlLink, below) correct when its 32-bit epoch wraps around.
//
// A word keeps its flag until a call overwrites it. Suppose that rank 0 sends rank 1 a large message in epoch 7, and
// only small ones afterwards. The far end of rank 1's buffer then keeps the flag 7, and 2^32 calls later rank 1 would
// take those words for new data. The zeros of a word that was never written would likewise pass for epoch 0.
//
// So every 2^30 calls, each rank gives all old words in its own two buffers the flag of a recent, finished epoch.
// Invariant: no flag is ever much more than 2^30 epochs old. Words of this epoch and of the next are left alone, since
// peers may already have sent them. A peer may also be writing a word at this very moment, so the update is a
// compare-and-swap, which never overwrites the peer's data.
ANYCCL_OUTLINED void refresh_old_flags(uint64_t* words, uint32_t count, uint32_t epoch) {
  ANYCCL_KEEP_ROLLED
  for (uint32_t i = block_index() * thread_count() + thread_index(); i < count; i += block_count() * thread_count()) {
    const uint64_t word = load_relaxed(words + i);
    if (static_cast<uint32_t>(word >> 32) - epoch > 1) compare_exchange(words + i, word, uint64_t{epoch - 2} << 32);
  }
}

// Sends packs as the packets of packets.hpp.
//
// The LL calls on a channel are numbered, and a call's number, its epoch, is the flag of its packets. Invariant: a word
// that carries the current epoch holds this call's data, because a call writes each word at most once.
//
// A receiver never acknowledges, so something else must keep a sender from overwriting words that have not been read.
// For that, each channel has two buffers, and a call uses the one that its epoch's parity selects. With two ranks:
//
//   epoch 7, buffer 1   Both send. Rank 0 receives and finishes, while rank 1 is slow and has read nothing yet.
//   epoch 8, buffer 0   Rank 0 sends. With a single buffer, this would destroy what rank 1 has yet to read.
//                       Rank 0 now waits for rank 1's data, which rank 1 sends only after it has finished epoch 7.
//   epoch 9, buffer 1   Rank 0 sends. It has finished epoch 8, so rank 1 is done with epoch 7 and with this buffer.
//
// Two buffers are enough because every rank receives from every other in each call, so no rank finishes a call before
// all have begun it. That is why even an empty slice sends its first pack (see `travels`).
template <int Ranks>
class LlLink {
 public:
  // How many packs a thread loads at once, if all peers get the same.
  static constexpr unsigned kLoadsOfOneSource = 1;

  // The link's slots begin at packet `first` of the buffer.
  ANYCCL_DEVICE explicit LlLink(const Arguments& call, uint32_t first = 0)
      : call_(call),
        calls_(call.channel->epochs[block_index()]),
        epoch_(call.first_epoch + calls_),
        first_(first),
        is_silent_(load_relaxed(&call.channel->silenced) != 0) {}

  ANYCCL_DEVICE void send(int peer, int hop, uint32_t pack, const Pack& value) const {
    if (has_given_up_ || is_silent_) return;
    store_packet(buffer_of(call_.peers[peer].channel), first_ + slot_of(call_, hop, call_.rank) + pack, value, epoch_);
  }

  // Waits for those of the batch's packs for which expects(rank, pack) is true, from all ranks but this one.
  template <unsigned Unroll, class Expects>
  ANYCCL_DEVICE void receive(int hop, const Batch<Ranks, Unroll>& batch, Expects expects, Packs<Ranks>* packs) {
    const auto for_each_expected = [&](auto visit) ANYCCL_INLINED {
      batch.for_each(call_.size, call_.rank, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (expects(rank, batch.index(u))) visit(u, rank);
      });
    };
    for (Deadline deadline(call_.watch, Problem::collective_timeout, 0); !has_given_up_;) {
      // All loads are issued before the first is checked, so that their latencies overlap.
      Packet packets[Unroll][unsigned{Ranks}] = {};
      for_each_expected([&](unsigned u, int rank) ANYCCL_INLINED {
        packets[u][rank] = load_packet(buffer_of(call_.channel), first_ + slot_of(call_, hop, rank) + batch.index(u));
      });
      int missing = kNoRank;
      for_each_expected([&](unsigned u, int rank) ANYCCL_INLINED {
        if (!unpack(packets[u][rank], epoch_, packs[u].of[rank])) missing = rank;
      });
      if (missing == kNoRank) return;
      has_given_up_ = !deadline.allows_waiting_for(missing);
    }
    batch.for_each(call_.size, kNoRank, [&](unsigned u, int rank) ANYCCL_INLINED { packs[u].of[rank] = nan_pack(); });
  }

  // Waits for one pack of the second hop, counting through the slots of all senders.
  ANYCCL_DEVICE Pack receive_result(uint32_t pack) {
    for (Deadline deadline(call_.watch, Problem::collective_timeout, 0); !has_given_up_;) {
      Pack value;
      if (unpack(load_packet(buffer_of(call_.channel), first_ + slot_of(call_, 1, 0) + pack), epoch_, value))
        return value;
      int sender = 0;
      ANYCCL_KEEP_ROLLED
      while (slot_of(call_, 0, sender + 1) <= pack) ++sender;
      has_given_up_ = !deadline.allows_waiting_for(sender);
    }
    return nan_pack();
  }

  // Advances the channel's epoch for the next call. All threads must call it, but may do so at any point of the call,
  // because they have their own copy of the epoch. Each block has a counter of its own, since a block may get here
  // before another has started. The block barrier makes sure that all its threads have read the old count.
  ANYCCL_DEVICE void finish() const {
    if ((epoch_ + kRefreshLead) % kRefreshEvery == 0)
      refresh_old_flags(reinterpret_cast<uint64_t*>(call_.channel + 1), call_.ll_buffer_bytes / 4, epoch_);
    sync_block();
    // A later call may have more blocks than this one, so the counters of the absent blocks are advanced too.
    ANYCCL_KEEP_ROLLED
    for (unsigned block = block_index() + thread_index() * block_count(); block < kMostBlocks;
         block += thread_count() * block_count()) {
      call_.channel->epochs[block] = calls_ + 1;
    }
  }

 private:
  static constexpr uint32_t kRefreshEvery = 1U << 30;
  // Each refresh comes this many calls early, so that unused words lose their zeros before the epoch wraps to 0.
  static constexpr uint32_t kRefreshLead = 8;

  ANYCCL_DEVICE Line* buffer_of(Channel* channel) const {
    return reinterpret_cast<Line*>(reinterpret_cast<char*>(channel + 1) + epoch_ % 2 * call_.ll_buffer_bytes);
  }

  const Arguments& call_;
  uint32_t calls_;
  uint32_t epoch_;
  uint32_t first_;
  bool is_silent_;
  bool has_given_up_ = false;
};

// The staged protocol: a block writes plain data to the receiver's staging area, and then passes a BlockBarrier. The
// barrier's release and acquire keep the flag from overtaking the data. That costs a fence for each round, but no bytes
// go to flags, so this link suits large messages.
//
// To hide the fence, a block goes on reading the data of the last round while the barrier of this one is under way. So
// it has three areas, which the rounds use in turn. Invariant: the data of round n is written before the writer arrives
// at barrier n, and is read after the reader has passed barrier n and before it arrives at barrier n + 2. With two
// ranks:
//
//   round 3, area 0   Both write, and pass barrier 3.
//   round 4, area 1   Both write, and arrive at barrier 4. Rank 1 is slow, and only now starts to read round 3.
//   round 5, area 2   Rank 0 writes. With two areas, this would destroy what rank 1 is still reading.
//                     Rank 0 now waits in barrier 5, at which rank 1 arrives only after it has read round 3.
//   round 6, area 0   Rank 0 writes. It has passed barrier 5, so rank 1 is done with this area.
//
// Rounds count on from call to call, so the same reasoning covers the end of one kernel and the start of the next.
template <int Ranks>
class StagedLink {
 public:
  static constexpr unsigned kLoadsOfOneSource = Ranks == 2 ? 8 : 4;

  ANYCCL_DEVICE explicit StagedLink(const Arguments& call)
      : call_(call), barrier_(call), read_area_(static_cast<uint32_t>(barrier_.round() % kStagingAreas)) {}

  ANYCCL_DEVICE void send(int peer, int hop, uint32_t pack, const Pack& value) const {
    // After a barrier that it has not passed, a block cannot know that the peer is done with the area.
    if (barrier_.has_given_up()) return;
    store_pack(area_of(call_.peers[peer].channel, write_area()) + (slot_of(call_, hop, call_.rank) + pack), value);
  }

  // What is sent before arrive() can be received after wait(), and until the next wait().
  ANYCCL_DEVICE void arrive() { barrier_.arrive(true); }
  ANYCCL_DEVICE void wait() {
    barrier_.wait();
    read_area_ = write_area();
  }

  // These two do what LlLink's do, but never wait.
  template <unsigned Unroll, class Expects>
  ANYCCL_DEVICE void receive(int hop, const Batch<Ranks, Unroll>& batch, Expects expects, Packs<Ranks>* packs) const {
    batch.for_each(call_.size, call_.rank, [&](unsigned u, int rank) ANYCCL_INLINED {
      packs[u].of[rank] = expects(rank, batch.index(u)) ? read(slot_of(call_, hop, rank) + batch.index(u)) : nan_pack();
    });
  }
  ANYCCL_DEVICE Pack receive_result(uint32_t pack) const { return read(slot_of(call_, 1, 0) + pack); }

  ANYCCL_DEVICE void finish() const { barrier_.finish(); }

 private:
  ANYCCL_DEVICE uint32_t write_area() const { return read_area_ + 1 < kStagingAreas ? read_area_ + 1 : 0; }

  ANYCCL_DEVICE Pack* area_of(Channel* channel, uint32_t area) const {
    char* const staging = reinterpret_cast<char*>(channel + 1) + size_t{2} * call_.ll_buffer_bytes;
    return reinterpret_cast<Pack*>(staging) + (block_index() * kStagingAreas + area) * call_.area_packs;
  }

  ANYCCL_DEVICE Pack read(uint32_t pack) const {
    return barrier_.has_given_up() ? nan_pack() : load_pack(area_of(call_.channel, read_area_) + pack);
  }

  const Arguments& call_;
  BlockBarrier<Ranks> barrier_;
  uint32_t read_area_;
};

}  // namespace anyccl::device::direct
