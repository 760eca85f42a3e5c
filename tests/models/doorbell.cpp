// A Relacy model of the doorbell (src/runtime/node/doorbell.hpp), as the rounds of `shm` ring it and the progress loop
// sleeps on it. A rank goes to sleep after one poll, and has no timeout, so a lost wake-up is a deadlock. In the
// product it would be a delay until the next check for lost peers.
//
// The rounds carry no data here. The fence in Rounds::poll is left out, since it is meant for speed alone and would
// stand in for the one in ring(). A mutex and a condition variable play the futex.
#include "relacy.hpp"

namespace anyccl::models {
namespace {

constexpr unsigned kArmed = 1;
constexpr unsigned kRounds = 3;

template <int Ranks>
struct Doorbell : rl::test_suite<Doorbell<Ranks>, Ranks> {
  rl::atomic<unsigned> word;
  rl::atomic<unsigned> posted[unsigned{Ranks}][kRounds];
  rl::mutex futex_lock;
  rl::condition_variable futex_queue;

  void before() {
    word($).store(0, rl::mo_relaxed);
    for (auto& lines : posted) {
      for (auto& line : lines) line($).store(0, rl::mo_relaxed);
    }
  }

  unsigned arm() {
    const unsigned armed = word($).fetch_or(kArmed) | kArmed;
    if (!is("no_fence_in_arm")) rl::atomic_thread_fence(rl::mo_seq_cst, $);
    return armed;
  }

  void sleep(unsigned armed) {
    futex_lock.lock($);
    if (word($).load(rl::mo_relaxed) == armed) futex_queue.wait(futex_lock, $);
    futex_lock.unlock($);
  }

  void ring() {
    if (!is("no_fence_in_ring")) rl::atomic_thread_fence(rl::mo_seq_cst, $);
    unsigned seen = word($).load(rl::mo_relaxed);
    if ((seen & kArmed) == 0) return;
    if (!word($).compare_exchange_strong(seen, is("word_repeats") ? seen - 1 : seen + 1)) return;
    futex_lock.lock($);
    futex_queue.notify_all($);
    futex_lock.unlock($);
  }

  // Removes the ranks that have posted from `missing`, and rings if that completes the round.
  void poll(unsigned round, unsigned& missing) {
    for (unsigned peer = 0; peer < Ranks; ++peer) {
      if ((missing >> peer & 1) != 0 && posted[peer][round]($).load(rl::mo_acquire) != 0) missing &= ~(1U << peer);
    }
    if (missing == 0) ring();
  }

  void thread(unsigned me) {
    for (unsigned round = 0; round < kRounds; ++round) {
      posted[me][round]($).store(1, rl::mo_release);
      unsigned missing = ((1U << Ranks) - 1) & ~(1U << me);
      poll(round, missing);
      while (missing != 0) {
        const unsigned armed = arm();
        if (!is("no_poll_after_arm")) poll(round, missing);
        if (missing != 0) sleep(armed);
        if (missing != 0) poll(round, missing);
      }
    }
  }
};

}  // namespace
}  // namespace anyccl::models

int main(int argc, char** argv) { return anyccl::models::simulate<anyccl::models::Doorbell>(argc, argv); }
