// Links carry packs from one rank to the others. There are two: LlLink has the lower latency, and StagedLink the higher
// bandwidth. Both write to the receiver's channel, so that a rank polls and reads only its own memory.
//
// A call has one or two phases. In each, a block calls send() for its packs, then flush(), and then receive(). It calls
// start() before each range of packs, and finish() once in each call.
//
// tests/models/packets.pml, barrier.pml and barrier.cpp are models of these protocols, and must change with them.
#pragma once

#include "anyccl/device/wait.hpp"
#include "device/direct/variants.hpp"

namespace anyccl::device::direct {

// A barrier between one block and the block with the same index on every other rank.
//
// Each pass is a numbered round. To enter round n, a block stores n to its own entry of `arrivals` in every peer's
// channel. It then waits until every peer's entry in its own channel is at least n.
//
// Invariant: each entry has one writer and only grows, and no rank is more than one round ahead of another. So entries
// need no atomics and no reset. For example, ranks 0 and 1 both store 5. Rank 1 sees rank 0's 5, passes, and stores 6
// for the next round before rank 0 has looked. Rank 0 then finds 6, which is why it tests for "at least 5". Rank 1
// cannot get to round 7 until rank 0 has stored 6.
//
// Only one thread stores and polls each flag. The block barrier before the stores makes that thread's release cover the
// writes of the whole block. The one after the polls extends the acquire to all threads, and tells them whether a wait
// gave up.
//
// A block that has given up is out of step with its peers, and a late one must not take its later rounds for those that
// it missed. So the block adds kGivenUp to its round for good, and never passes a barrier again. Its kernel is about to
// end, and the program may then reuse buffers that a slow peer is still reading. So the block also resets its entries
// to 0, which is the one exception to the invariant. That peer then gives up too.
template <int Ranks>
class BlockBarrier {
 public:
  ANYCCL_DEVICE explicit BlockBarrier(const Arguments& call) : call_(call), round_(call.own->rounds[block_index()]) {}

  ANYCCL_DEVICE uint64_t round() const { return round_; }
  ANYCCL_DEVICE bool has_given_up() const { return round_ >= kGivenUp; }

  // Returns false if a wait gave up. With `releases`, peers then see all that this block has written. Without it, they
  // see only what earlier kernels wrote, which saves a costly fence.
  ANYCCL_DEVICE bool pass(bool releases) {
    ++round_;
    sync_block();
    const auto size = static_cast<unsigned>(call_.size);
    const auto me = static_cast<unsigned>(call_.rank);
    const uint64_t announced = has_given_up() ? 0 : round_;
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_index(); peer < size; peer += thread_count()) {
      if (peer == me) continue;
      uint64_t* const flag = &channel_of(peer)->arrivals[block_index()][me];
      if (releases) {
        store_release(flag, announced);
      } else {
        announce(flag, announced);
      }
    }
    bool arrived = true;
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_index(); arrived && peer < size; peer += thread_count()) {
      if (peer == me) continue;
      arrived = await(&call_.own->arrivals[block_index()][peer], Compare::ge, round_, static_cast<int>(peer),
                      Deadline(call_.watch, Problem::collective_timeout, 0));
    }
    if (all_in_block(arrived, &call_.own->failed)) return true;
    round_ |= kGivenUp;
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_index(); peer < size; peer += thread_count()) {
      if (peer != me) store_relaxed(&channel_of(peer)->arrivals[block_index()][me], uint64_t{0});
    }
    fence(Scope::system);
    sync_block();
    return false;
  }

  // Saves the round for the next kernel. It must follow at least one pass, whose block barrier makes sure that all
  // threads have read the old value.
  ANYCCL_DEVICE void finish() const {
    if (thread_index() == 0) call_.own->rounds[block_index()] = round_;
  }

 private:
  static constexpr uint64_t kGivenUp = uint64_t{1} << 63;

  // This loop stands in for channels[peer], whose run-time index would move the arguments to local memory.
  ANYCCL_DEVICE Channel* channel_of(unsigned peer) const {
    uintptr_t found = 0;
    ANYCCL_UNROLL
    for (unsigned rank = 0; rank < Ranks; ++rank)
      found |= rank == peer ? reinterpret_cast<uintptr_t>(call_.channels[rank]) : 0;
    return reinterpret_cast<Channel*>(found);
  }

  const Arguments& call_;
  uint64_t round_;
};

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

// The LL (low-latency) protocol, as NCCL calls it: the flag travels in the same store as the data.
//
// The LL calls on a channel are numbered, and a call's number is its epoch. A sender splits each 16-byte pack into four
// 8-byte words, each with 4 bytes of data and the epoch as its flag. The receiver polls the four words until all of
// them carry the current epoch.
//
// Invariant: a word that carries the current epoch holds this call's data. That is so because an 8-byte store is
// atomic, and a call writes each word at most once: every phase and sender has a slot of its own. There is no separate
// flag that could overtake the data, so the protocol needs no fence and no barrier. Its price is that half of the bytes
// sent are flags.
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
// all have begun it. A collective in which some rank only sends would break this.
template <int Ranks>
class LlLink {
 public:
  ANYCCL_DEVICE explicit LlLink(const Arguments& call)
      : call_(call), calls_(call.own->epochs[block_index()]), epoch_(call.first_epoch + calls_) {}

  ANYCCL_DEVICE void start(Range range) { first_ = static_cast<uint32_t>(range.first); }

  ANYCCL_DEVICE void send(int peer, int phase, uint32_t pack, Pack value) const {
    Line* const at = slot(call_.channels[peer], phase, call_.rank) + pack;
    const uint64_t flag = uint64_t{epoch_} << 32;
    store_line(at, {flag | value.words[0], flag | value.words[1]});
    store_line(at + call_.packs, {flag | value.words[2], flag | value.words[3]});
  }

  ANYCCL_DEVICE bool flush() const { return true; }

  // Waits for the batch's packs from all ranks but `skipped`. Returns false if the wait gave up.
  template <unsigned Unroll>
  ANYCCL_DEVICE bool receive(int phase, Batch<Ranks, Unroll>& batch, int skipped) const {
    for (Deadline deadline(call_.watch, Problem::collective_timeout, 0);;) {
      // All loads are issued before the first is checked, so that their latencies overlap.
      LlPacket packets[Unroll][unsigned{Ranks}] = {};
      batch.for_each(call_.size, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (rank != skipped) packets[u][rank] = fetch(phase, rank, batch.index(u));
      });
      int missing = -1;
      batch.for_each(call_.size, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (rank != skipped && !unpack(packets[u][rank], batch.packs[u][rank])) missing = rank;
      });
      if (missing < 0) return true;
      if (!deadline.allows_waiting_for(missing)) return false;
    }
  }

  // Waits for one pack from one rank. If the wait gives up, the result is NaN.
  ANYCCL_DEVICE Pack receive_one(int phase, int rank, uint32_t pack) const {
    Pack value;
    Deadline deadline(call_.watch, Problem::collective_timeout, 0);
    while (!unpack(fetch(phase, rank, pack), value)) {
      if (!deadline.allows_waiting_for(rank)) return nan_pack();
    }
    return value;
  }

  // Advances the channel's epoch for the next call. All threads must call it, but may do so at any point of the call,
  // because they have their own copy of the epoch. Each block has a counter of its own, since a block may get here
  // before another has started. The block barrier makes sure that all its threads have read the old count.
  ANYCCL_DEVICE void finish() const {
    if ((epoch_ + kRefreshLead) % kRefreshEvery == 0)
      refresh_old_flags(reinterpret_cast<uint64_t*>(ll_buffers(call_.own)), call_.ll_buffer_bytes / 4, epoch_);
    sync_block();
    // A later call may have more blocks than this one, so the counters of the absent blocks are advanced too.
    ANYCCL_KEEP_ROLLED
    for (unsigned block = block_index() + thread_index() * block_count(); block < kMostBlocks;
         block += thread_count() * block_count()) {
      call_.own->epochs[block] = calls_ + 1;
    }
  }

 private:
  struct LlPacket {
    Line low;
    Line high;
  };

  static constexpr uint32_t kRefreshEvery = 1U << 30;
  // Each refresh comes this many calls early, so that unused words lose their zeros before the epoch wraps to 0.
  static constexpr uint32_t kRefreshLead = 8;

  static ANYCCL_DEVICE char* ll_buffers(Channel* channel) { return reinterpret_cast<char*>(channel + 1); }

  // A slot holds the first halves of all packs and then their second halves, so that a warp's stores are contiguous.
  ANYCCL_DEVICE Line* slot(Channel* channel, int phase, int sender) const {
    const auto lines = static_cast<uint32_t>(phase * call_.size + sender) * 2 * static_cast<uint32_t>(call_.packs);
    return reinterpret_cast<Line*>(ll_buffers(channel) + epoch_ % 2 * call_.ll_buffer_bytes) + (lines + first_);
  }

  ANYCCL_DEVICE LlPacket fetch(int phase, int sender, uint32_t pack) const {
    const Line* const at = slot(call_.own, phase, sender) + pack;
    return {load_line(at), load_line(at + call_.packs)};
  }

  // Extracts the data, and returns whether all four words carry the current epoch.
  ANYCCL_DEVICE bool unpack(const LlPacket& packet, Pack& value) const {
    const uint64_t words[] = {packet.low.low, packet.low.high, packet.high.low, packet.high.high};
    uint32_t stale = 0;
    ANYCCL_UNROLL
    for (unsigned i = 0; i < 4; ++i) {
      value.words[i] = static_cast<uint32_t>(words[i]);
      stale |= static_cast<uint32_t>(words[i] >> 32) ^ epoch_;
    }
    return stale == 0;
  }

  const Arguments& call_;
  uint32_t calls_;
  uint32_t epoch_;
  uint32_t first_ = 0;
};

// The staged protocol: a block writes plain data to the receiver's staging area, and then passes a BlockBarrier. The
// barrier's release and acquire keep the flag from overtaking the data. That costs a fence for each round, but no bytes
// go to flags, so this link suits large messages.
//
// Each block has two areas, and uses the one that the round's parity selects. Invariant: the data of round n is written
// before barrier n, and read between barriers n and n + 1. With two ranks:
//
//   round 5, area 1   Both write, and pass barrier 5. Rank 0 reads at once, while rank 1 is slow.
//   round 6, area 0   Rank 0 writes. With a single area, this would destroy what rank 1 is still reading.
//                     Rank 0 now waits in barrier 6, which rank 1 enters only after it has read round 5.
//   round 7, area 1   Rank 0 writes. It has passed barrier 6, so rank 1 is done with this area.
//
// The second area thus saves a second barrier in each round. Rounds count on from call to call, so the same reasoning
// covers the end of one kernel and the start of the next.
template <int Ranks>
class StagedLink {
 public:
  ANYCCL_DEVICE explicit StagedLink(const Arguments& call) : call_(call), barrier_(call) {}

  ANYCCL_DEVICE void start(Range /*range*/) {}

  ANYCCL_DEVICE void send(int peer, int /*phase*/, uint32_t pack, Pack value) const {
    // After a barrier that it has not passed, a block cannot know that the peer is done with the area.
    if (barrier_.has_given_up()) return;
    store_pack(slot(call_.channels[peer], barrier_.round() + 1, call_.rank) + pack, value);
  }

  ANYCCL_DEVICE bool flush() { return barrier_.pass(true); }

  template <unsigned Unroll>
  ANYCCL_DEVICE bool receive(int /*phase*/, Batch<Ranks, Unroll>& batch, int skipped) const {
    batch.for_each(call_.size, [&](unsigned u, int rank) ANYCCL_INLINED {
      if (rank != skipped) batch.packs[u][rank] = load_pack(slot(call_.own, barrier_.round(), rank) + batch.index(u));
    });
    return true;
  }

  ANYCCL_DEVICE void finish() const { barrier_.finish(); }

 private:
  ANYCCL_DEVICE Pack* slot(Channel* channel, uint64_t round, int sender) const {
    const uint32_t area = block_index() * 2 + static_cast<uint32_t>(round % 2);
    const uint32_t first =
        (area * static_cast<uint32_t>(call_.size) + static_cast<uint32_t>(sender)) * call_.stage_packs;
    return reinterpret_cast<Pack*>(reinterpret_cast<char*>(channel + 1) + size_t{2} * call_.ll_buffer_bytes) + first;
  }

  const Arguments& call_;
  BlockBarrier<Ranks> barrier_;
};

}  // namespace anyccl::device::direct
