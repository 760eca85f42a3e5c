// tests/models/barrier.pml and barrier.cpp are models of this protocol, and must change with it.
#pragma once

#include "anyccl/device/wait.hpp"
#include "device/direct/arguments.hpp"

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
// gave up. Those threads are the block's last, so that the others can go on working between arrive() and wait().
//
// A block that has given up is out of step with its peers, and a late one must not take its later rounds for those that
// it missed. So the block adds kGivenUp to its round for good, and never enters a barrier again. Its kernel is about to
// end, and the program may then reuse buffers that a slow peer is still reading. So the block also resets its entries
// to 0, which is the one exception to the invariant. That peer then gives up too.
template <int Ranks>
class BlockBarrier {
 public:
  ANYCCL_DEVICE explicit BlockBarrier(const Arguments& call)
      : call_(call),
        round_(call.channel->rounds[block_index()]),
        is_silent_(load_relaxed(&call.channel->silenced) != 0) {}

  ANYCCL_DEVICE uint64_t round() const { return round_; }
  ANYCCL_DEVICE bool has_given_up() const { return round_ >= kGivenUp; }

  // The number of threads, from the first on, that are not held up between arrive() and wait().
  static ANYCCL_DEVICE uint32_t free_threads() {
    constexpr uint32_t kWarp = 32;
    return thread_count() > kWarp ? thread_count() - kWarp : thread_count();
  }

  // With `releases`, peers that pass the barrier see all that this block has written. Without it, they see only what
  // earlier kernels wrote, which saves a costly fence.
  ANYCCL_DEVICE void arrive(bool releases) {
    ++round_;
    sync_block();
    if (has_given_up() || is_silent_) return;
    for_each_peer([&](unsigned peer) ANYCCL_INLINED {
      releases ? store_release(entry_at(peer), round_) : announce(entry_at(peer), round_);
    });
  }

  ANYCCL_DEVICE void wait() {
    if (has_given_up()) return;
    bool arrived = true;
    for_each_peer([&](unsigned peer) ANYCCL_INLINED {
      arrived = arrived && await(&call_.channel->arrivals[block_index()][peer], Compare::ge, round_,
                                 static_cast<int>(peer), Deadline(call_.watch, Problem::collective_timeout, 0));
    });
    if (all_in_block(arrived, &call_.channel->failed)) return;
    round_ |= kGivenUp;
    for_each_peer([&](unsigned peer) ANYCCL_INLINED { store_relaxed(entry_at(peer), uint64_t{0}); });
    fence(Scope::system);
    sync_block();
  }

  // Saves the round for the next kernel. It must follow at least one arrive(), whose block barrier makes sure that all
  // threads have read the old value.
  ANYCCL_DEVICE void finish() const {
    if (thread_index() == 0) call_.channel->rounds[block_index()] = round_;
  }

 private:
  static constexpr uint64_t kGivenUp = uint64_t{1} << 63;

  template <class Visitor>
  ANYCCL_DEVICE void for_each_peer(Visitor visit) const {
    const auto size = static_cast<unsigned>(call_.size);
    ANYCCL_KEEP_ROLLED
    for (unsigned peer = thread_count() - 1 - thread_index(); peer < size; peer += thread_count()) {
      if (peer != static_cast<unsigned>(call_.rank)) visit(peer);
    }
  }

  // The loop stands in for peers[peer], whose run-time index could move the arguments to local memory.
  ANYCCL_DEVICE uint64_t* entry_at(unsigned peer) const {
    uintptr_t channel = 0;
    ANYCCL_UNROLL
    for (unsigned rank = 0; rank < Ranks; ++rank)
      channel |= rank == peer ? reinterpret_cast<uintptr_t>(call_.peers[rank].channel) : 0;
    return &reinterpret_cast<Channel*>(channel)->arrivals[block_index()][call_.rank];
  }

  const Arguments& call_;
  uint64_t round_;
  bool is_silent_;
};

}  // namespace anyccl::device::direct
