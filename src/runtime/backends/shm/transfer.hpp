// Send and receive. Each ordered pair of ranks has a FIFO: a ring of cells with one producer and one consumer. A
// message is either a run of cells that carry its data, or one cell that offers the sender's buffer for the receiver to
// read.
//
// Both ends count cells from 1. The sender fills cell n, and then stores n in the cell's `sequence` with release order.
// The receiver waits to see n there, reads the cell, and then stores n in `freed` with release order. The invariant is
// that the sender is never more than kCells ahead of `freed`, so no cell is overwritten before it has been read.
//
// Say that rank 0 sends nine cells to rank 1, which is late. Rank 0 fills cells 1 to 8 and then waits, because cell 9
// lies where cell 1 does. Rank 1 arrives, sees 1 in that place, copies the data out, and stores 1 in `freed`. Now rank
// 0 may fill cell 9. When rank 1 comes round to that place again it waits for 9, so it cannot take the old cell for the
// new one.
#pragma once

#include "runtime/backends/shm/rank_state.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime::shm {

// One end of a FIFO, and the call that is under way there.
class Transfer : public Operation {
 public:
  static size_t payload_bytes(size_t members);

  void start(const Call& call);
  MemberSet missing() const final { return MemberSet::of(peer_); }
  Doorbell* doorbell() const final { return &node().member(state_.me).doorbell; }

 protected:
  static constexpr uint32_t kCells = 8;

  struct alignas(kCacheLine) Cell {
    std::atomic<uint32_t> sequence;  // The number of cells that have been sent, including this one.
    uint8_t dtype;
    bool offers;
    uint64_t count;
    std::array<std::byte, kCacheLine - 16> data;  // This holds a tiny message, or the location of an offered buffer.
  };

  struct Fifo {
    alignas(kLinePair) std::atomic<uint32_t> freed;
    std::atomic<uint32_t> offer_refused;
    alignas(kLinePair) std::array<Cell, kCells> cells;
  };

  Transfer(RankState& state, size_t sender, size_t receiver, size_t largest_chunk);

  Cell& next_cell() const { return fifo_.cells[sequence_ % kCells]; }
  std::byte* next_data() const;
  size_t next_bytes() const { return std::min(chunk_bytes_, call_.bytes() - moved_); }
  void ring_peer() const { node().member(peer_).doorbell.ring(); }

  RankState& state_;
  size_t peer_;
  Fifo& fifo_;
  size_t chunk_bytes_;
  uint32_t sequence_ = 0;  // The number of cells that this end has finished with.
  Call call_;
  size_t moved_ = 0;
  bool fresh_ = false;  // The call has not used a cell yet.
};

class Send final : public Transfer {
 public:
  Send(RankState& state, size_t peer, size_t largest_chunk) : Transfer(state, state.me, peer, largest_chunk) {}
  Progress advance() override;
  void abandon() noexcept override { state_.memory.wait_for_readers(); }

 private:
  bool try_offer();
  void post(bool offers);

  // The last value read from the FIFO. It is read rarely, since that takes the cache line away from the receiver.
  uint32_t freed_ = 0;
  bool offered_ = false;
  bool kernel_copies_ = true;
};

class Receive final : public Transfer {
 public:
  Receive(RankState& state, size_t peer, size_t largest_chunk) : Transfer(state, peer, state.me, largest_chunk) {}
  Progress advance() override;

 private:
  void check_matches(const Cell& cell) const;
  Progress read_offer(const Cell& cell);
  bool copy_from(const PeerMemory::View& view, size_t bytes);
  void free_cell();
  bool streaming() const { return call_.bytes() >= state_.tuning.streaming_from; }
};

}  // namespace anyccl::runtime::shm
