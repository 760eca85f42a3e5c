// Send and receive. Each ordered pair of ranks has a channel: a ring of cells that the sender fills and the receiver
// frees. A message is a run of cells with its data, or one cell that offers the sender's buffer.
#pragma once

#include "runtime/backends/shm/workspace.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime::shm {

// One end of a channel, and the call that is under way there.
class Transfer : public Operation {
 public:
  static size_t payload_bytes(size_t members);

  void start(const Call& call);
  MemberSet missing() const final { return MemberSet::of(peer_); }
  Doorbell* doorbell() const final { return &team().member(workspace_.me).doorbell; }

 protected:
  static constexpr uint32_t kCells = 8;

  struct alignas(kCacheLine) Cell {
    std::atomic<uint32_t> ticket;  // The number of cells sent, this one included.
    uint8_t dtype;
    bool offers;
    uint64_t count;
    std::array<std::byte, kCacheLine - 16> data;  // A tiny message, or the offer's locator.
  };

  struct Channel {
    alignas(kLinePair) std::atomic<uint32_t> freed;
    std::atomic<uint32_t> offer_refused;
    alignas(kLinePair) std::array<Cell, kCells> cells;
  };

  Transfer(Workspace& workspace, size_t sender, size_t receiver);

  Cell& next_cell() const { return channel_.cells[tickets_ % kCells]; }
  std::byte* next_data() const;
  size_t next_bytes() const { return std::min(chunk_bytes_, call_.bytes() - moved_); }
  void ring_peer() const { team().member(peer_).doorbell.ring(); }

  Workspace& workspace_;
  size_t peer_;
  Channel& channel_;
  size_t chunk_bytes_;
  uint32_t tickets_ = 0;  // Cells that this end is done with.
  Call call_;
  size_t moved_ = 0;
  bool fresh_ = false;  // The call has not used a cell yet.
};

class Send final : public Transfer {
 public:
  Send(Workspace& workspace, size_t peer) : Transfer(workspace, workspace.me, peer) {}
  Progress advance() override;
  void abandon() noexcept override { workspace_.memory.recall(); }

 private:
  bool try_offer();
  void post(bool offers);

  uint32_t freed_ = 0;  // As last read; reading it takes the line from the receiver.
  bool offered_ = false;
  bool kernel_copies_ = true;
};

class Receive final : public Transfer {
 public:
  Receive(Workspace& workspace, size_t peer) : Transfer(workspace, peer, workspace.me) {}
  Progress advance() override;

 private:
  void check_matches(const Cell& cell) const;
  Progress read_offer(const Cell& cell);
  void free_cell();
  bool streaming() const { return call_.bytes() >= workspace_.tuning.streaming_from; }
};

}  // namespace anyccl::runtime::shm
