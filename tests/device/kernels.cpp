#include "kernels.hpp"

namespace anyccl::test {

using namespace device;

namespace {

ANYCCL_DEVICE int next_of(const Heap& heap) { return (heap.rank() + 1) % heap.size(); }
ANYCCL_DEVICE int previous_of(const Heap& heap) { return (heap.rank() + heap.size() - 1) % heap.size(); }
ANYCCL_DEVICE uint64_t* words_of(const Job& job) { return reinterpret_cast<uint64_t*>(job.data); }

// Delays a writer, so that a reader whose wait returns too early sees old data.
ANYCCL_DEVICE void dawdle() {
  for (const uint64_t start = nanoseconds(); nanoseconds() - start < 300000;) device::pause(0);
}

}  // namespace

// Words 0-7 describe the heap. The previous rank writes word 8 through a pointer, and sets signal 5 through another.
extern "C" ANYCCL_KERNEL void ranks_kernel(Job job) {
  const Heap heap(job.context);
  uint64_t* const out = words_of(job);
  if (thread_index() == 0) {
    out[0] = static_cast<uint64_t>(heap.rank());
    out[1] = static_cast<uint64_t>(heap.size());
    out[2] = static_cast<uint64_t>(heap.rank(Team::lsa));
    out[3] = static_cast<uint64_t>(heap.size(Team::lsa));
    out[4] = static_cast<uint64_t>(heap.world_rank(Team::lsa, 0));
    out[5] = heap.reachable(next_of(heap)) && !heap.reachable(heap.size()) ? 1 : 0;
    out[6] = heap.multicast_pointer(out) != nullptr ? 1 : 0;
    if (uint64_t* theirs = heap.peer_pointer(out, next_of(heap))) {
      theirs[8] = 100 + out[0];
      heap.fence(Scope::block);
      heap.fence(Scope::gpu);
      heap.fence(Scope::system);
      store_relaxed(heap.signal_pointer(next_of(heap)) + 5, uint64_t{77});
    }
  }
  if (heap.barrier() && thread_index() == 0) out[7] = load_relaxed(heap.signal_pointer(heap.rank()) + 5);
}

// Each block puts `bytes` bytes to the next rank, and gets as many from it. The addresses are misaligned by `choice`.
extern "C" ANYCCL_KERNEL void ring_kernel(Job job) {
  const Heap heap(job.context);
  char* const source = job.data + size_t{3} * block_index() * kRingSlot + job.choice;
  if (!heap.barrier()) return;
  if (block_index() % 2 == 0) {
    heap.put_signal(source + kRingSlot, source, job.bytes, next_of(heap), block_index(), 1, SignalOp::add);
  } else {
    heap.put(source + kRingSlot, source, job.bytes, next_of(heap));
    heap.quiet();
    heap.signal(next_of(heap), block_index(), 1, SignalOp::add);
  }
  heap.get(source + 2 * kRingSlot, source, job.bytes, next_of(heap));
  if (heap.wait(block_index(), Compare::eq, 1, previous_of(heap))) heap.reset_signal(block_index());
  heap.barrier();
}

// All ranks work on rank 0's words: they add to word 0 in 64 bits and to word 1 in 32, exchange word 2, and
// compare-exchange word 3. Each rank sums the values that it got back in its own words 4 to 7.
extern "C" ANYCCL_KERNEL void atomics_kernel(Job job) {
  const Heap heap(job.context);
  uint64_t* const words = words_of(job);
  if (thread_index() < 3) {
    const int me = heap.rank();
    heap.atomic_add(words + 4, heap.atomic_add(words, uint64_t{1} << 32, 0) >> 32, me);
    heap.atomic_add(words + 5, static_cast<uint64_t>(-heap.atomic_add(reinterpret_cast<int32_t*>(words + 1), -1, 0)),
                    me);
    heap.atomic_add(words + 6, heap.atomic_exchange(reinterpret_cast<uint32_t*>(words + 2), 1, 0), me);
    heap.atomic_add(words + 7, heap.atomic_compare_exchange(words + 3, 0, 9, 0) == 0 ? 1 : 0, me);
  }
  heap.barrier();
}

// For each comparison, the signal first has a value that fails it. A put then brings a word together with a value that
// passes, and the waiting rank copies that word to show that it had arrived.
extern "C" ANYCCL_KERNEL void compare_kernel(Job job) {
  const Heap heap(job.context);
  uint64_t* const words = words_of(job);
  constexpr uint64_t kPivot = uint64_t{1} << 63;
  const uint64_t failing[] = {kPivot + 1, kPivot, kPivot, kPivot - 1, kPivot, kPivot + 1};
  const uint64_t passing[] = {kPivot, kPivot - 1, kPivot + 1, kPivot, kPivot - 1, kPivot};
  for (uint32_t i = 0; i < 6; ++i) {
    heap.signal(heap.rank(), i, failing[i]);
    if (thread_index() == 0) words[16] = 10 + i;
    if (!heap.barrier()) return;
    if (heap.rank() == 0) dawdle();
    heap.put_signal(words + i, words + 16, 8, next_of(heap), i, passing[i]);
    const auto compare = static_cast<Compare>(1 + i);
    const bool arrived =
        i % 2 == 0 ? heap.wait(i, compare, kPivot, previous_of(heap)) : heap.thread_wait(i, compare, kPivot);
    if (arrived && thread_index() == thread_count() - 1) words[8 + i] = words[i];
  }
  heap.barrier();
}

// In each round a block hands the round's number to a neighbour. Word 4b + 2 counts the rounds in which it was right.
extern "C" ANYCCL_KERNEL void barrier_kernel(Job job) {
  const Heap heap(job.context);
  uint64_t* const words = words_of(job) + size_t{4} * block_index();
  for (uint32_t round = 1; round <= job.rounds; ++round) {
    const Team team = round % 3 == 0 ? Team::lsa : Team::world;
    const int next = heap.world_rank(team, (heap.rank(team) + 1) % heap.size(team));
    if (thread_index() == 0) words[0] = round;
    if (round % 4 == static_cast<uint32_t>(heap.rank())) dawdle();
    heap.put(words + 1, words, 8, next);
    if (round % 2 == 0) {
      heap.arrive(block_index(), team);
      if (!heap.await_arrivals(block_index(), team)) return;
    } else if (!heap.barrier(block_index(), team)) {
      return;
    }
    if (thread_index() == thread_count() - 1 && words[1] == round) ++words[2];
    if (!heap.barrier(block_index(), Team::world, Order::relaxed)) return;
  }
  if (thread_index() == 0) words[3] = heap.barriers_passed();
}

// The team's first rank sums the first `bytes` bytes over all ranks. It stores the sum after them on every rank twice:
// once in 16-byte packs, and once in words.
extern "C" ANYCCL_KERNEL void multicast_kernel(Job job) {
  const Heap heap(job.context);
  if (!heap.barrier()) return;
  for (size_t at = size_t{thread_index()} * 16; heap.rank(Team::lsa) == 0 && at < job.bytes;
       at += size_t{thread_count()} * 16) {
    heap.multicast_store(job.data + job.bytes + at, heap.multicast_load_sum(job.data + at, job.dtype));
    for (size_t word = at; word < at + 16; word += 4)
      heap.multicast_store(job.data + 2 * job.bytes + word, heap.multicast_load_sum(job.data + word, job.dtype, 4), 4);
  }
  heap.barrier();
}

// Each block has a slot of `bytes` bytes, and reduces `rounds` elements in place at the offset `choice` in it.
extern "C" ANYCCL_KERNEL void all_reduce_kernel(Job job) {
  char* const data = job.data + block_index() * job.bytes + job.choice;
  Heap(job.context).all_reduce(data, data, job.rounds, job.dtype, job.op);
}

// Counts its own launches in word `choice`, with signals whose values come from the device alone.
extern "C" ANYCCL_KERNEL void count_kernel(Job job) {
  const Heap heap(job.context);
  if (!heap.barrier()) return;
  const uint64_t epoch = heap.barriers_passed();
  heap.signal(next_of(heap), 0, 1, SignalOp::add);
  if (heap.wait(0, Compare::eq, epoch, previous_of(heap)) && thread_index() == 0) words_of(job)[job.choice] = epoch;
}

// Word 0 becomes 1 if the call said that it had failed.
extern "C" ANYCCL_KERNEL void failing_kernel(Job job) {
  const Heap heap(job.context);
  uint64_t outside = 0;
  bool passed = false;
  if (job.choice == kWaitForRank1) passed = heap.wait(3, Compare::ge, 1, 1);
  if (job.choice == kWaitForAnyone) passed = heap.wait(3, Compare::ge, 1);
  if (job.choice == kBarrier) passed = heap.barrier(7);
  if (job.choice == kBadRank) passed = heap.peer_pointer(job.data, -5) != nullptr;
  if (job.choice == kBadSignal) passed = heap.wait(1024, Compare::eq, 0);
  if (job.choice == kBadBarrier) passed = heap.barrier(1024);
  if (job.choice == kBadAddress) passed = heap.peer_pointer(&outside, 0) != nullptr;
  if (job.choice == kBadLength) {
    heap.put_signal(job.data, job.data, size_t{1} << 40, 0, 9, 1);
    passed = load_relaxed(heap.signal_pointer(0) + 9) != 0;
  }
  if (thread_index() == 0) words_of(job)[0] = passed ? 2 : 1;
}

}  // namespace anyccl::test
