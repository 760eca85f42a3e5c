// All ranks change one word of rank 0's. Ranks 0 and 1 reach it with loads and stores, and rank 2 only by the network.
#include <functional>
#include <thread>

#include "anyccl/device.hpp"
#include "device/fake_network.hpp"
#include "support/platform.hpp"

namespace anyccl::test {
namespace {

constexpr uint64_t kTurnsOfEachRank = 100;

// `increment` adds 1 to the word that `counter_in` chooses.
void expect_no_lost_update(const std::function<uint64_t*(const device::Heap&, uint64_t*)>& counter_in,
                           const std::function<void(const device::Heap&, uint64_t*)>& increment) {
  platform_named("shm").run(3, [&](Communicator& comm) {
    SymmetricHeap memory(comm, 256);
    uint64_t* const word = memory.alloc<uint64_t>(1).data();
    const device::Context context = behind_a_fake_network(memory.context());
    const device::Heap heap(&context);
    *word = 0;
    comm.barrier();
    for (uint64_t turn = 0; turn < kTurnsOfEachRank; ++turn) {
      increment(heap, word);
      std::this_thread::yield();
    }
    comm.barrier();
    if (comm.rank() == 0) {
      EXPECT_EQ(*counter_in(heap, word), 3 * kTurnsOfEachRank);
    }
  });
}

uint64_t* the_word(const device::Heap& /*heap*/, uint64_t* word) { return word; }

TEST(MixedRoutes, AdditionsAreNotLost) {
  expect_no_lost_update(the_word, [](const device::Heap& heap, uint64_t* word) { heap.atomic_add(word, 1, 0); });
}

TEST(MixedRoutes, AdditionsToASignalAreNotLost) {
  expect_no_lost_update([](const device::Heap& heap, uint64_t*) { return heap.signal_pointer(0); },
                        [](const device::Heap& heap, uint64_t*) { heap.signal(0, 0, 1, device::SignalOp::add); });
}

TEST(MixedRoutes, ComparisonsAndExchangesAreNotLost) {
  expect_no_lost_update(the_word, [](const device::Heap& heap, uint64_t* word) {
    for (uint64_t expected = 0, found = 0;; expected = found) {
      found = heap.atomic_compare_exchange(word, expected, expected + 1, 0);
      if (found == expected) return;
    }
  });
}

// A rank takes what the word holds, and puts it back with 1 more. If the word was not empty then, it goes on with that.
TEST(MixedRoutes, ExchangesAreNotLost) {
  expect_no_lost_update(the_word, [](const device::Heap& heap, uint64_t* word) {
    for (uint64_t held = 1; held != 0;) held = heap.atomic_exchange(word, held + heap.atomic_exchange(word, 0, 0), 0);
  });
}

}  // namespace
}  // namespace anyccl::test
