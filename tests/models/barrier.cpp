// A Relacy model of BlockBarrier and StagedLink in src/device/direct, for their memory orders, as run_pipeline and
// run_zero_copy use them. Each rank has one block of two threads. Both move data, but only one stores and polls each
// flag. Each iteration runs a random series of kernels.
//
// The orders are NVIDIA's, or AMD's in the variant `amd` (see include/anyccl/device). C++ has no scopes, so the model
// cannot tell whether an instruction's scope is wide enough. It takes the end of a kernel on NVIDIA for a release
// fence, as announce() does. Waits that give up are in barrier.pml.
#include "relacy.hpp"

namespace anyccl::models {
namespace {

constexpr unsigned kThreads = 2;
constexpr unsigned kCalls = 4;

enum class Kind : unsigned { one_phase, two_phases, zero_copy_reduce_scatter, zero_copy_all_reduce, count };

template <int Ranks>
struct Barrier : rl::test_suite<Barrier<Ranks>, Ranks* int{kThreads}> {
  static constexpr unsigned kRanks = Ranks;

  struct Memory {
    rl::atomic<unsigned> arrivals[kRanks];
    rl::var<unsigned> staging[3][kRanks][kThreads];
    rl::var<unsigned> output[kRanks][kThreads];
    // A reduce-scatter's second barrier has no release, so by the letter of the memory model nothing orders a peer's
    // loads of the input before its owner's next stores. The product relies on a load being over once its value has
    // been used. Relacy never lets an atomic load see a later store, so relaxed atomics express just that.
    rl::atomic<unsigned> input[kThreads];
    rl::atomic<unsigned> block_barrier;
  };

  struct Thread {
    unsigned me;
    unsigned index;
    unsigned round = 0;
    unsigned block_barriers = 0;

    template <class Work>
    void for_each_peer(Work work) const {
      for (unsigned peer = 0; peer < kRanks; ++peer) {
        if (peer != me) work(peer);
      }
    }
  };

  Memory memory[kRanks];
  std::array<Kind, kCalls> calls{};
  const bool amd = variant.starts_with("amd");

  void before() {
    for (Memory& own : memory) {
      for (auto& flag : own.arrivals) flag($).store(0, rl::mo_relaxed);
      for (auto& pack : own.input) pack($).store(0, rl::mo_relaxed);
      own.block_barrier($).store(0, rl::mo_relaxed);
    }
    for (Kind& kind : calls) kind = static_cast<Kind>(rl::rand(static_cast<unsigned>(Kind::count)));
  }

  void sync_block(Thread& thread) {
    rl::atomic<unsigned>& count = memory[thread.me].block_barrier;
    count($).fetch_add(1, rl::mo_release);
    ++thread.block_barriers;
    while (count($).load(rl::mo_acquire) < thread.block_barriers * kThreads) rl::yield(1, $);
  }

  void arrive(Thread& thread, bool releases) {
    ++thread.round;
    if (!is("no_sync_before_stores")) sync_block(thread);
    thread.for_each_peer([&](unsigned peer) {
      if (peer % kThreads != thread.index) return;
      if (amd && (releases || !is("amd_relaxed_announce"))) rl::atomic_thread_fence(rl::mo_release, $);
      memory[peer].arrivals[thread.me]($).store(thread.round, releases && !amd ? rl::mo_release : rl::mo_relaxed);
    });
  }

  void wait(Thread& thread) {
    thread.for_each_peer([&](unsigned peer) {
      if (peer % kThreads != thread.index) return;
      const rl::memory_order order = amd || is("relaxed_poll") ? rl::mo_relaxed : rl::mo_acquire;
      while (memory[thread.me].arrivals[peer]($).load(order) < thread.round) rl::yield(1, $);
      if (amd && !is("amd_no_fence_after_polls")) rl::atomic_thread_fence(rl::mo_acquire, $);
    });
    if (!is("no_sync_after_polls")) sync_block(thread);
  }

  void pass(Thread& thread, bool releases) {
    arrive(thread, releases);
    wait(thread);
  }

  // The data of each round but the last is read while the next barrier is under way.
  void exchange_staged(Thread& thread, unsigned phases) {
    const auto area = [&](unsigned round) { return round % (is("two_areas") ? 2 : 3); };
    const auto receive = [&](unsigned round) {
      thread.for_each_peer(
          [&](unsigned peer) { RL_ASSERT(memory[thread.me].staging[area(round)][peer][thread.index]($) == round); });
    };
    for (unsigned phase = 0; phase < phases; ++phase) {
      const unsigned round = thread.round + 1;
      thread.for_each_peer(
          [&](unsigned peer) { memory[peer].staging[area(round)][thread.me][thread.index]($) = round; });
      arrive(thread, !is("relaxed_flush"));
      if (phase != 0) receive(round - 1);
      wait(thread);
    }
    receive(thread.round);
  }

  void end_kernel(Thread& thread) {
    sync_block(thread);
    if (!amd) rl::atomic_thread_fence(rl::mo_release, $);
  }

  // The program's own kernels write the input before the call, and read the output after it.
  void exchange_zero_copy(Thread& thread, bool gathers) {
    const unsigned data = thread.round + 1;
    Memory& own = memory[thread.me];
    own.input[thread.index]($).store(data, rl::mo_relaxed);
    end_kernel(thread);

    pass(thread, false);
    thread.for_each_peer([&](unsigned peer) {
      RL_ASSERT(memory[peer].input[thread.index]($).load(rl::mo_relaxed) == data);
      if (gathers) memory[peer].output[thread.me][thread.index]($) = data;
    });
    pass(thread, gathers && !is("relaxed_second_barrier"));
    end_kernel(thread);

    if (gathers) thread.for_each_peer([&](unsigned peer) { RL_ASSERT(own.output[peer][thread.index]($) == data); });
  }

  void thread(unsigned id) {
    Thread thread{id / kThreads, id % kThreads};
    for (const Kind kind : calls) {
      if (kind == Kind::one_phase || kind == Kind::two_phases) {
        exchange_staged(thread, kind == Kind::two_phases ? 2 : 1);
      } else {
        exchange_zero_copy(thread, kind == Kind::zero_copy_all_reduce);
      }
      end_kernel(thread);
    }
  }
};

}  // namespace
}  // namespace anyccl::models

int main(int argc, char** argv) { return anyccl::models::simulate<anyccl::models::Barrier>(argc, argv); }
