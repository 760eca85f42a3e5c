// Two ways to get packs to the same block of other ranks. A link has send, flush and receive; a call has up to two
// phases of those.
#pragma once

#include "anyccl/device/wait.hpp"
#include "device/direct/variants.hpp"

namespace anyccl::device::direct {

// With the same block of all other ranks.
template <int Ranks>
class BlockBarrier {
 public:
  ANYCCL_DEVICE explicit BlockBarrier(const Arguments& call) : call_(call), round_(call.own->rounds[block_index()]) {}

  ANYCCL_DEVICE uint64_t round() const { return round_; }

  // Without `releases`, peers see only what earlier kernels wrote.
  ANYCCL_DEVICE bool pass(bool releases) {
    ++round_;
    sync_block();
    const auto size = static_cast<unsigned>(call_.size);
    const auto me = static_cast<unsigned>(call_.rank);
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_index(); peer < size; peer += thread_count()) {
      if (peer == me) continue;
      uint64_t* const flag = &channel_of(peer)->arrivals[block_index()][me];
      if (releases) {
        store_release(flag, round_);
      } else {
        announce(flag, round_);
      }
    }
    bool arrived = true;
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_index(); arrived && peer < size; peer += thread_count()) {
      if (peer == me) continue;
      arrived = await(&call_.own->arrivals[block_index()][peer], Compare::ge, round_, static_cast<int>(peer),
                      Deadline(call_.watch, Problem::collective_timeout, 0));
    }
    return all_in_block(arrived, &call_.own->failed);
  }

  // After at least one pass.
  ANYCCL_DEVICE void finish() const {
    if (thread_index() == 0) call_.own->rounds[block_index()] = round_;
  }

 private:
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

// A word that no call has used for 2^32 epochs would look fresh, so old ones get a recent epoch now and then. Peers may
// be writing this call's packets, or the next one's.
ANYCCL_OUTLINED void refresh_old_flags(uint64_t* words, uint32_t count, uint32_t epoch) {
  ANYCCL_KEEP_ROLLED
  for (uint32_t i = block_index() * thread_count() + thread_index(); i < count; i += block_count() * thread_count()) {
    const uint64_t word = load_relaxed(words + i);
    if (static_cast<uint32_t>(word >> 32) - epoch > 1) compare_exchange(words + i, word, uint64_t{epoch - 2} << 32);
  }
}

// Flag in data: each 8-byte word holds 4 bytes and the call's epoch, so a receiver needs no fence and no barrier.
//
// Calls take turns with two boxes. That is enough because no rank ends a call before all have begun it.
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

  // Fills in the packs of all ranks but `skipped`.
  template <unsigned Unroll>
  ANYCCL_DEVICE bool receive(int phase, Batch<Ranks, Unroll>& batch, int skipped) const {
    for (Deadline deadline(call_.watch, Problem::collective_timeout, 0);;) {
      // All loads go out before the first is looked at.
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

  ANYCCL_DEVICE Pack receive_one(int phase, int rank, uint32_t pack) const {
    Pack value;
    Deadline deadline(call_.watch, Problem::collective_timeout, 0);
    while (!unpack(fetch(phase, rank, pack), value) && deadline.allows_waiting_for(rank)) {
    }
    return value;
  }

  // At any point of the call, by all threads.
  ANYCCL_DEVICE void finish() const {
    if ((epoch_ + kRefreshLead) % kRefreshEvery == 0)
      refresh_old_flags(reinterpret_cast<uint64_t*>(ll_buffers(call_.own)), call_.ll_buffer_bytes / 4, epoch_);
    sync_block();
    // Blocks that this call lacks must keep count too.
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
  // So that the zeros of unused words are gone before they could pass for epoch 0.
  static constexpr uint32_t kRefreshLead = 8;

  static ANYCCL_DEVICE char* ll_buffers(Channel* channel) { return reinterpret_cast<char*>(channel + 1); }

  // A slot has the first halves of all packs, and then the second, so that a warp's stores are contiguous.
  ANYCCL_DEVICE Line* slot(Channel* channel, int phase, int sender) const {
    const auto lines = static_cast<uint32_t>(phase * call_.size + sender) * 2 * static_cast<uint32_t>(call_.packs);
    return reinterpret_cast<Line*>(ll_buffers(channel) + epoch_ % 2 * call_.ll_buffer_bytes) + (lines + first_);
  }

  ANYCCL_DEVICE LlPacket fetch(int phase, int sender, uint32_t pack) const {
    const Line* const at = slot(call_.own, phase, sender) + pack;
    return {load_line(at), load_line(at + call_.packs)};
  }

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

// Plain data in the receiver's staging area, and then a barrier. Rounds take turns with two areas.
template <int Ranks>
class StagedLink {
 public:
  ANYCCL_DEVICE explicit StagedLink(const Arguments& call) : call_(call), barrier_(call) {}

  ANYCCL_DEVICE void start(Range /*range*/) {}

  ANYCCL_DEVICE void send(int peer, int /*phase*/, uint32_t pack, Pack value) const {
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
