// A Relacy model of the rounds of `shm` (src/runtime/backends/shm/rounds.hpp), for their memory orders. It has the
// product's four flag lines, two slots and swapping pair buffers, and uses them as small_all_reduce.hpp, exchange.cpp
// and sliced_reduce.cpp do. Each iteration runs a random series of calls, during which the round number wraps at 8.
//
// Mismatches, lost peers and the kernel's copies are left out. So is the doorbell, which doorbell.cpp has: Relacy lets
// full fences synchronise more than C++ does, so the one in ring() could hide a missing order here. For the same reason
// the model is also run without the fence in poll(), which the product has only for speed.
#include "relacy.hpp"

namespace anyccl::models {
namespace {

constexpr unsigned kRounds = 8;
constexpr unsigned kFlagLines = 4;
constexpr unsigned kCalls = 6;

enum class Kind : unsigned { small, large, broadcast, all_to_all, sliced, zero_copy, count };

template <int Ranks>
struct Rounds : rl::test_suite<Rounds<Ranks>, Ranks> {
  static constexpr unsigned kRanks = Ranks;
  using Buffer = rl::var<unsigned>;

  struct FlagLine {
    rl::atomic<unsigned> round;
    rl::var<bool> used_pair_buffers;
    Buffer data;
  };

  struct Rank {
    unsigned me;
    unsigned posts = 0;
    bool used_pair_buffers = false;
    bool swapped = false;

    // Data names its sender and the number of posts, which does not wrap.
    unsigned to_send() const { return (posts + 1) * kRanks + me; }
    unsigned expected_from(unsigned peer) const { return posts * kRanks + peer; }

    template <class Work>
    void for_each_peer(Work work) const {
      for (unsigned peer = 0; peer < kRanks; ++peer) {
        if (peer != me) work(peer);
      }
    }
  };

  FlagLine lines[kRanks][kFlagLines];
  Buffer slots[kRanks][2];
  Buffer pair_buffers[kRanks][kRanks];
  Buffer inputs[kRanks];
  std::array<Kind, kCalls> calls{};

  void before() {
    for (auto& own_lines : lines) {
      for (FlagLine& line : own_lines) line.round($).store(0, rl::mo_relaxed);
    }
    for (Kind& kind : calls) kind = static_cast<Kind>(rl::rand(static_cast<unsigned>(Kind::count)));
  }

  FlagLine& line(unsigned rank, unsigned round) { return lines[rank][round % kFlagLines]; }
  Buffer& slot(unsigned rank, unsigned round) { return slots[rank][is("one_slot") ? 0 : round % 2]; }
  Buffer& pair_buffer(unsigned from, unsigned to, bool swapped) {
    return swapped ? pair_buffers[to][from] : pair_buffers[from][to];
  }

  void send_to_each(Rank& rank) {
    rank.used_pair_buffers = true;
    rank.for_each_peer([&](unsigned peer) { pair_buffer(rank.me, peer, rank.swapped)($) = rank.to_send(); });
  }

  void receive_own_part(const Rank& rank, unsigned peer) {
    RL_ASSERT(pair_buffer(peer, rank.me, !rank.swapped)($) == rank.expected_from(peer));
  }

  void send_to_all(Rank& rank) {
    if (kRanks == 2) return send_to_each(rank);
    slot(rank.me, rank.posts + 1)($) = rank.to_send();
  }

  void receive_shared(const Rank& rank, unsigned peer) {
    if (kRanks == 2) return receive_own_part(rank, peer);
    RL_ASSERT(slot(peer, rank.posts)($) == rank.expected_from(peer));
  }

  void post_and_poll(Rank& rank) {
    const unsigned round = ++rank.posts % kRounds;
    bool swaps = std::exchange(rank.used_pair_buffers, false);
    line(rank.me, round).used_pair_buffers($) = swaps;
    line(rank.me, round).round($).store(round, is("relaxed_post") ? rl::mo_relaxed : rl::mo_release);
    if (!is("no_speed_fence")) rl::atomic_thread_fence(rl::mo_seq_cst, $);
    rank.for_each_peer([&](unsigned peer) {
      const rl::memory_order order = is("relaxed_poll") ? rl::mo_relaxed : rl::mo_acquire;
      while (line(peer, round).round($).load(order) != round) rl::yield(1, $);
      swaps |= line(peer, round).used_pair_buffers($).load();
    });
    rank.swapped ^= swaps;
  }

  void small_all_reduce(Rank& rank) {
    line(rank.me, rank.posts + 1).data($) = rank.to_send();
    post_and_poll(rank);
    rank.for_each_peer([&](unsigned peer) { RL_ASSERT(line(peer, rank.posts).data($) == rank.expected_from(peer)); });
  }

  // A call of two pieces, of which only the root sends any if it is a broadcast.
  void staged_exchange(Rank& rank, bool rooted) {
    for (int piece = 0; piece < 2; ++piece) {
      if (!rooted || rank.me == 0) send_to_all(rank);
      post_and_poll(rank);
      rank.for_each_peer([&](unsigned peer) {
        if (!rooted || peer == 0) receive_shared(rank, peer);
      });
    }
  }

  void all_to_all(Rank& rank) {
    send_to_each(rank);
    post_and_poll(rank);
    rank.for_each_peer([&](unsigned peer) { receive_own_part(rank, peer); });
  }

  // Step k collects piece k - 2, reduces piece k - 1 and stages piece k.
  void sliced_reduce(Rank& rank) {
    constexpr unsigned kPieces = 2;
    for (unsigned step = 0; step <= kPieces + 1; ++step) {
      if (step < kPieces && is("write_before_read")) send_to_each(rank);
      if (step >= 2) rank.for_each_peer([&](unsigned peer) { receive_shared(rank, peer); });
      if (step >= 1 && step <= kPieces) {
        rank.for_each_peer([&](unsigned peer) { receive_own_part(rank, peer); });
        send_to_all(rank);
      }
      if (step < kPieces) send_to_each(rank);
      if (step <= kPieces) post_and_poll(rank);
    }
  }

  // The first round offers the input, and the second gives it back to its owner.
  void zero_copy_exchange(Rank& rank) {
    inputs[rank.me]($) = rank.to_send();
    small_all_reduce(rank);
    rank.for_each_peer([&](unsigned peer) { RL_ASSERT(inputs[peer]($) == rank.expected_from(peer)); });
    if (!is("no_closing_round")) post_and_poll(rank);
    inputs[rank.me]($) = 0;
  }

  void thread(unsigned me) {
    Rank rank{me};
    for (const Kind kind : calls) {
      if (kind == Kind::small) {
        small_all_reduce(rank);
      } else if (kind == Kind::all_to_all) {
        all_to_all(rank);
      } else if (kind == Kind::zero_copy) {
        zero_copy_exchange(rank);
      } else if (kind == Kind::sliced && kRanks > 2) {
        sliced_reduce(rank);
      } else {
        staged_exchange(rank, kind == Kind::broadcast);
      }
    }
  }
};

}  // namespace
}  // namespace anyccl::models

int main(int argc, char** argv) { return anyccl::models::simulate<anyccl::models::Rounds>(argc, argv); }
