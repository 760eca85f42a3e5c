// Sends and receives. Only the two ends know of a message, so each pair of ranks has queues of its own.
//
// A message is cut into shares, and each share goes from one block of the sender to the block with the same index on
// the receiver. Those two have a queue in the receiver's memory, which is a ring of slots. The sender may fill slot n
// once the receiver has freed slot n - slots, and the receiver frees a slot by storing its count of freed ones in the
// sender's memory. Invariant: each counter has one writer and only grows, and a slot belongs to the sender from when it
// is freed until it is filled. With two slots:
//
//   Rank 0 fills slots 0 and 1, and stores filled = 2 after them. It then waits, since freed is 0.
//   Rank 1 sees filled > 0, copies slot 0 to its output, and stores freed = 1.
//   Rank 0 sees 2 < freed + 2, and fills slot 2, which lies where slot 0 did.
//
// A short message uses a second queue, of LL packets, whose flag is the slot's number and takes the place of `filled`.
// Each of its shares fits in one slot.
//
// The messages of one kernel must not wait for each other, since a peer may make its side of them one at a time. So a
// block moves whichever staged share is ready. It sends the LL shares before those, and receives them last. An LL send
// waits only for earlier messages to be received, and nothing but this kernel waits for an LL receive.
//
// tests/models/queue.pml is a model of a queue, and must change with this.
#pragma once

#include "anyccl/device/wait.hpp"
#include "device/direct/access.hpp"
#include "device/direct/batch.hpp"
#include "device/direct/message_arguments.hpp"
#include "device/direct/packets.hpp"

namespace anyccl::device::direct {

// Without `MayStage`, all messages must be short ones. That kernel is far smaller, and so starts sooner.
template <bool MayStage>
class MessageKernel {
 public:
  ANYCCL_DEVICE explicit MessageKernel(const MessageArguments& call) : call_(call), memory_(block_memory<Memory>()) {}

  ANYCCL_DEVICE void run() {
    const uint32_t has_failed = load_relaxed(&call_.queues->failed);
    for_own_messages([&](unsigned i) ANYCCL_INLINED { memory_.shares[i] = share_of(call_.messages[i]); });
    is_healthy_ = all_in_block(has_failed == 0 && await_ll_room(), &call_.queues->failed);
    bool has_staged = false;
    for_each_share([&](const Share& share) ANYCCL_INLINED {
      has_staged |= !share.uses_ll;
      if (share.uses_ll && share.is_send && is_healthy_) send_packets(share);
    });
    copy_own();
    if (MayStage && has_staged) move_staged();
    for_each_share([&](const Share& share) ANYCCL_INLINED {
      if (share.uses_ll && !share.is_send) receive_packets(share);
    });
    is_healthy_ = all_in_block(is_healthy_, &call_.queues->failed);
    is_healthy_ ? save_counters() : give_up();
  }

 private:
  static constexpr unsigned kUnroll = MayStage ? 4 : 1;

  // What is left of this block's share of one message.
  struct Share {
    Slice left;
    char* slots;
    const uint64_t* awaited;  // The peer's counter that says whether the next slot is ours.
    uint64_t* announced;      // The counter at the peer that passes a slot on to it.
    uint64_t* saved;
    uint64_t step;  // The number of the next slot.
    uint64_t seen;  // The value of `awaited` at the start.
    int peer;
    bool exists;
    bool is_send;
    bool uses_ll;
    bool is_ready;
  };
  struct Memory {
    Share shares[2 * kMostRanks];
  };

  // Each message has one thread that keeps its state. They are the block's first.
  template <class Visitor>
  ANYCCL_DEVICE void for_own_messages(Visitor visit) const {
    ANYCCL_KEEP_ROLLED
    for (unsigned i = thread_index(); i < call_.count; i += thread_count()) visit(i);
  }

  template <class Visitor>
  ANYCCL_DEVICE void for_each_share(Visitor visit) const {
    ANYCCL_KEEP_ROLLED
    for (unsigned i = 0; i < call_.count; ++i) {
      if (memory_.shares[i].exists) visit(memory_.shares[i]);
    }
  }

  ANYCCL_DEVICE Share share_of(const Message message) const {
    const unsigned kind = MayStage ? message.uses_ll : 1;
    const uint32_t blocks = kind != 0 ? call_.blocks[1] : call_.blocks[0];
    const uint32_t block = block_index();
    const uint64_t skipped = (block + (block < message.first_block ? blocks : 0) - message.first_block) * message.share;
    if (block >= blocks || skipped >= message.slice.bytes) return {};

    const bool is_send = message.is_send != 0;
    const auto size = static_cast<uint64_t>(call_.size);
    const uint64_t queue = block * size + static_cast<uint64_t>(is_send ? call_.rank : message.peer);
    const uint64_t staged_bytes = uint64_t{kStagedSlots} * call_.slot_packs[0] * kPackBytes;
    const uint64_t ll_bytes = uint64_t{kLlSlots} * call_.slot_packs[1] * sizeof(Packet);
    const uint64_t offset = kind != 0 ? call_.blocks[0] * size * staged_bytes + queue * ll_bytes : queue * staged_bytes;
    Counters& ours = call_.queues->counters[block][message.peer];
    Counters& theirs = message.peers_queues->counters[block][call_.rank];
    uint64_t* const saved = is_send ? &ours.sent[kind] : &ours.received[kind];
    const uint64_t* const awaited = is_send ? &ours.freed[kind] : &ours.filled;
    const uint64_t left = message.slice.bytes - skipped;
    return {{message.slice.data + skipped, left < message.share ? left : message.share},
            reinterpret_cast<char*>((is_send ? message.peers_queues : call_.queues) + 1) + offset,
            awaited,
            is_send ? &theirs.filled : &theirs.freed[kind],
            saved,
            *saved,
            poll(awaited),
            message.peer,
            true,
            is_send,
            kind != 0,
            false};
  }

  ANYCCL_DEVICE Deadline deadline() const { return {call_.watch, Problem::message_timeout, 0}; }

  ANYCCL_DEVICE bool await_ll_room() const {
    bool has_room = true;
    for_own_messages([&](unsigned i) ANYCCL_INLINED {
      const Share& share = memory_.shares[i];
      if (!share.exists || !share.uses_ll || !share.is_send) return;
      if (share.step < share.seen + kLlSlots) return after_polls();
      has_room = has_room && await(share.awaited, Compare::gt, share.step - kLlSlots, share.peer, deadline());
    });
    return has_room;
  }

  ANYCCL_DEVICE Line* ll_slot(const Share& share) const {
    return reinterpret_cast<Line*>(share.slots + share.step % kLlSlots * call_.slot_packs[1] * sizeof(Packet));
  }
  ANYCCL_DEVICE uint32_t flag_of(const Share& share) const {
    return call_.first_epoch + static_cast<uint32_t>(share.step);
  }

  // The far end of a slot keeps an old flag, which would pass for a new one 2^32 messages later. So every 2^30
  // messages, and shortly before the flag wraps to 0, each slot is filled to its end once.
  ANYCCL_DEVICE void send_packets(const Share& share) const {
    const Span source = span_of(share.left, 0);
    const bool refreshes = (flag_of(share) + kLlSlots) % (1U << 30) < kLlSlots;
    ANYCCL_KEEP_ROLLED
    for (uint32_t pack = thread_index(); refreshes ? pack < call_.slot_packs[1] : source.has(pack);
         pack += thread_count())
      store_packet(ll_slot(share), pack, load<Unaligned>(source, pack), flag_of(share));
  }

  ANYCCL_DEVICE void receive_packets(const Share& share) {
    const Span target = span_of(share.left, 0);
    ANYCCL_KEEP_ROLLED
    for (uint32_t pack = thread_index(); target.has(pack); pack += thread_count()) {
      Pack value = {};
      for (Deadline limit = deadline();
           is_healthy_ && !unpack(load_packet(ll_slot(share), pack), flag_of(share), value);)
        is_healthy_ = limit.allows_waiting_for(share.peer);
      Unaligned::store(target, pack, value);
    }
  }

  // `to` must be at least as long as `from`.
  static ANYCCL_DEVICE void copy(Span to, Span from) {
    const Range range{0, (from.bytes + kPackBytes - 1) / kPackBytes};
    for_each_batch<1, kUnroll>(range, thread_count(), [&](const auto& batch) ANYCCL_INLINED {
      Unaligned::Fetched fetched[kUnroll] = {};
      batch.for_each([&](unsigned u) ANYCCL_INLINED { fetched[u] = Unaligned::fetch(from, batch.index(u)); });
      batch.for_each([&](unsigned u) ANYCCL_INLINED {
        Unaligned::store(to, batch.index(u), Unaligned::complete(from, fetched[u]));
      });
    });
  }

  ANYCCL_DEVICE void copy_own() const {
    const uint32_t piece = call_.own_piece;
    ANYCCL_KEEP_ROLLED
    for (uint64_t at = uint64_t{block_count() - 1 - block_index()} * piece; at < call_.own_source.bytes;
         at += uint64_t{block_count()} * piece) {
      const uint32_t bytes =
          call_.own_source.bytes - at < piece ? static_cast<uint32_t>(call_.own_source.bytes - at) : piece;
      copy({call_.own_target + at, bytes}, {call_.own_source.data + at, bytes});
    }
  }

  ANYCCL_DEVICE uint32_t piece_of(const Share& share) const {
    const uint32_t room = call_.slot_packs[0] * kPackBytes;
    return share.left.bytes < room ? static_cast<uint32_t>(share.left.bytes) : room;
  }

  // Marks the staged shares whose next slot is ours. It returns false if this thread has waited too long for one.
  ANYCCL_DEVICE bool poll_staged(Deadline& limit) const {
    bool may_go_on = true;
    for_own_messages([&](unsigned i) ANYCCL_INLINED {
      Share& share = memory_.shares[i];
      share.is_ready = false;
      if (!share.exists || share.uses_ll || share.left.bytes == 0) return;
      share.is_ready = share.step < poll(share.awaited) + (share.is_send ? kStagedSlots : 0);
      if (share.is_ready) {
        after_polls();
        limit = deadline();
      } else {
        may_go_on = may_go_on && limit.allows_waiting_for(share.peer);
      }
    });
    return may_go_on;
  }

  ANYCCL_DEVICE void move_staged() {
    Deadline limit = deadline();
    for (bool has_more = is_healthy_; has_more;) {
      is_healthy_ = all_in_block(poll_staged(limit), &call_.queues->failed);
      if (!is_healthy_) return;
      has_more = false;
      for_each_share([&](const Share& share) ANYCCL_INLINED {
        if (share.uses_ll) return;
        has_more |= share.left.bytes > (share.is_ready ? piece_of(share) : 0);
        if (!share.is_ready) return;
        const uint32_t room = call_.slot_packs[0] * kPackBytes;
        char* const slot = share.slots + share.step % kStagedSlots * room;
        const Span own{share.left.data, piece_of(share)};
        copy({share.is_send ? slot : own.data, share.is_send ? room : own.bytes},
             {share.is_send ? own.data : slot, own.bytes});
      });
      sync_block();
      for_own_messages([&](unsigned i) ANYCCL_INLINED {
        Share& share = memory_.shares[i];
        if (!share.is_ready) return;
        share.left = {share.left.data + piece_of(share), share.left.bytes - piece_of(share)};
        // Freeing a slot needs no fence, since the block has already used all that it has loaded from there.
        share.is_send ? store_release(share.announced, ++share.step) : announce(share.announced, ++share.step);
      });
    }
  }

  ANYCCL_DEVICE void save_counters() const {
    for_own_messages([&](unsigned i) ANYCCL_INLINED {
      const Share& share = memory_.shares[i];
      if (!share.exists) return;
      *share.saved = share.step + (share.uses_ll ? 1 : 0);
      if (share.uses_ll && !share.is_send) announce(share.announced, share.step + 1);
    });
  }

  ANYCCL_DEVICE void give_up() const {
    store_relaxed(&call_.queues->failed, 1U);
    for_each_share([&](const Share& share) ANYCCL_INLINED {
      ANYCCL_KEEP_ROLLED
      for (uint64_t at = uint64_t{thread_index()} * kPackBytes; !share.is_send && at < share.left.bytes;
           at += uint64_t{thread_count()} * kPackBytes) {
        Unaligned::store(span_of(share.left, at), 0, nan_pack());
      }
    });
  }

  const MessageArguments& call_;
  Memory& memory_;
  bool is_healthy_ = true;
};

}  // namespace anyccl::device::direct
