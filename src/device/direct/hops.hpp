// The steps of which the collectives are made (see Arguments), and the pipeline that runs them over the staged link.
//
// A step gets its `slices` from an object like Window, below. A call can run in place, because a pack of the output is
// written only after the input at that position has been read: either by this block, or by the rank from which the
// result came.
#pragma once

#include "device/direct/fold.hpp"
#include "device/direct/links.hpp"

namespace anyccl::device::direct {

// Whether a pack of a slice is sent at all. The first always is, because the LL protocol needs a packet from every
// rank.
ANYCCL_DEVICE bool travels(Span span, uint32_t pack) { return span.has(pack) || pack == 0; }

// The call's slices from a byte offset on.
struct Window {
  // A rank's own result goes straight to its output, and not through the link.
  static constexpr bool kSendsResultToItself = false;

  const Arguments& call;
  uint64_t offset;
  Range range;

  ANYCCL_DEVICE Span source(int rank) const { return span_of(call.peers[rank].source, offset); }
  ANYCCL_DEVICE Span target(int rank) const { return span_of(call.peers[rank].target, offset); }
  ANYCCL_DEVICE Span common_source() const { return span_of(call.common_source, offset); }
  ANYCCL_DEVICE Span own_source() const { return span_of(call.own_source, offset); }
  ANYCCL_DEVICE Span own_target() const { return span_of(call.own_target, offset); }
  ANYCCL_DEVICE Span own_slice() const { return span_of({nullptr, call.own_bytes}, offset); }
};

// The steps of a kernel that keeps up to Ranks * Unroll loads in flight for each thread.
template <int Ranks, unsigned Unroll, class Access>
struct Steps {
  // The first hop: sends each peer its source.
  template <class Link, class Slices>
  static ANYCCL_DEVICE void scatter(const Arguments& call, const Link& link, const Slices& slices) {
    if (slices.common_source().bytes != 0) return send_to_all(call, link, slices.common_source(), slices.range);
    for_each_batch<Ranks, Unroll>(slices.range, thread_count(), [&](const auto& batch) ANYCCL_INLINED {
      typename Access::Fetched fetched[Unroll][unsigned{Ranks}] = {};
      batch.for_each(call.size, call.rank, [&](unsigned u, int rank) ANYCCL_INLINED {
        fetched[u][rank] = Access::fetch(slices.source(rank), batch.index(u));
      });
      batch.for_each(call.size, call.rank, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (travels(slices.source(rank), batch.index(u)))
          link.send(rank, 0, batch.index(u), Access::complete(slices.source(rank), fetched[u][rank]));
      });
    });
  }

  template <class Link>
  static ANYCCL_DEVICE void send_to_all(const Arguments& call, const Link& link, Span source, Range range) {
    constexpr unsigned kLoads = Link::kLoadsOfOneSource;
    for_each_batch<Ranks, kLoads>(range, thread_count(), [&](const auto& batch) ANYCCL_INLINED {
      typename Access::Fetched fetched[kLoads] = {};
      batch.for_each([&](unsigned u) ANYCCL_INLINED { fetched[u] = Access::fetch(source, batch.index(u)); });
      batch.for_each([&](unsigned u) ANYCCL_INLINED {
        if (!travels(source, batch.index(u))) return;
        const Pack value = Access::complete(source, fetched[u]);
        ANYCCL_UNROLL
        for (int rank = 0; rank < Ranks; ++rank) {
          if (rank < call.size && rank != call.rank) link.send(rank, 0, batch.index(u), value);
        }
      });
    });
  }

  // Completes this rank's slice from what the first hop has brought, and stores it. With `forwards` it also sends the
  // result on its second hop.
  template <class Reduction, class Link, class Slices>
  static ANYCCL_DEVICE void combine(const Arguments& call, Link& link, const Slices& slices, Action action,
                                    bool forwards, uint32_t workers) {
    const Span own = slices.own_slice();
    for_each_batch<Ranks, Unroll>(slices.range, workers, [&](const auto& batch) ANYCCL_INLINED {
      typename Access::Fetched fetched[Unroll] = {};
      batch.for_each([&](unsigned u)
                         ANYCCL_INLINED { fetched[u] = Access::fetch(slices.own_source(), batch.index(u)); });
      Packs<Ranks> packs[Unroll] = {};
      const auto expects = [&](int rank, uint32_t pack) ANYCCL_INLINED {
        return pack == 0 || (own.has(pack) && (action == Action::reduce || rank == call.root));
      };
      link.receive(0, batch, expects, packs);
      Pack results[Unroll] = {};
      batch.for_each([&](unsigned u) ANYCCL_INLINED {
        const Pack mine = Access::complete(slices.own_source(), fetched[u]);
        ANYCCL_UNROLL
        for (int rank = 0; rank < Ranks; ++rank) {
          packs[u].of[rank] = choose(rank == call.rank, mine, packs[u].of[rank]);
          if (action == Action::take_root) results[u] = choose(rank == call.root, packs[u].of[rank], results[u]);
        }
      });
      if (action == Action::reduce) Reduction::template fold<Unroll>(call, packs, results);
      batch.for_each([&](unsigned u) ANYCCL_INLINED {
        if (!travels(own, batch.index(u))) return;
        const Pack& result = results[u];
        ANYCCL_UNROLL
        for (int rank = 0; rank < Ranks; ++rank) {
          if (forwards && rank < call.size && (rank != call.rank || Slices::kSendsResultToItself))
            link.send(rank, 1, batch.index(u), result);
        }
        Access::store(slices.own_target(), batch.index(u), result);
      });
    });
  }

  // Stores what a hop has brought from each peer in that peer's target. With `copies_own` it also does the part of the
  // collective that stays on this rank.
  template <class Link>
  static ANYCCL_DEVICE void collect(const Arguments& call, Link& link, const Window& window, int hop, bool copies_own,
                                    uint32_t workers) {
    copies_own = copies_own && window.own_target().bytes != 0;
    for_each_batch<Ranks, Unroll>(window.range, workers, [&](const auto& batch) ANYCCL_INLINED {
      typename Access::Fetched own[Unroll] = {};
      if (copies_own)
        batch.for_each([&](unsigned u) ANYCCL_INLINED { own[u] = Access::fetch(window.own_source(), batch.index(u)); });
      Packs<Ranks> packs[Unroll] = {};
      link.receive(
          hop, batch, [&](int rank, uint32_t pack) ANYCCL_INLINED { return travels(window.target(rank), pack); },
          packs);
      batch.for_each([&](unsigned u) ANYCCL_INLINED {
        if (copies_own)
          Access::store(window.own_target(), batch.index(u), Access::complete(window.own_source(), own[u]));
      });
      batch.for_each(call.size, call.rank, [&](unsigned u, int rank) ANYCCL_INLINED {
        Access::store(window.target(rank), batch.index(u), packs[u].of[rank]);
      });
    });
  }
};

// Runs the `chunks` chunks of a block through the staged link, with one barrier for each chunk. In step s, a block
// sends chunk s on its first hop, and chunk s - 1 on its second if there is one. While the barrier is under way, it
// finishes the chunk whose last hop the previous barrier has completed.
template <int Ranks, class Send, class Forward, class Finish>
ANYCCL_DEVICE void run_pipeline(StagedLink<Ranks>& link, uint32_t chunks, uint32_t hops, Send send, Forward forward,
                                Finish finish) {
  ANYCCL_KEEP_ROLLED
  for (uint32_t step = 0; step < chunks + hops; ++step) {
    if (step < chunks) send(step);
    if (hops == 2 && step >= 1 && step <= chunks) forward(step - 1);
    const bool has_sent = step + 1 < chunks + hops;
    if (has_sent) link.arrive();
    if (step >= hops) finish(step - hops, has_sent ? BlockBarrier<Ranks>::free_threads() : thread_count());
    if (has_sent) link.wait();
  }
  link.finish();
}

}  // namespace anyccl::device::direct
