// The collectives' kernels. The LL ones are kept apart and short, because a tiny call spends most of its time fetching
// and issuing instructions.
#pragma once

#include "device/direct/hops.hpp"

namespace anyccl::device::direct {

// This keeps about eight loads in flight for each thread.
template <int Ranks>
inline constexpr unsigned kUnrollFor = kMostRanks / Ranks;

// Over the LL link, each block has a single chunk.
ANYCCL_DEVICE Window only_window(const Arguments& call) {
  const uint32_t begin = block_index() * call.chunk;
  const auto packs = static_cast<uint32_t>(call.packs);
  return {call, 0, {begin, begin + call.chunk < packs ? begin + call.chunk : packs}};
}

// Otherwise the blocks take the chunks in turn.
ANYCCL_DEVICE uint32_t chunks_of_block(uint64_t items, uint32_t chunk) {
  uint32_t chunks = 0;
  ANYCCL_KEEP_ROLLED
  for (uint64_t first = uint64_t{block_index()} * chunk; first < items; first += uint64_t{block_count()} * chunk)
    ++chunks;
  return chunks;
}

ANYCCL_DEVICE Window window_of(const Arguments& call, uint32_t chunk) {
  const uint64_t first = (uint64_t{chunk} * block_count() + block_index()) * call.chunk;
  const uint64_t left = call.packs - first;
  return {call, first * kPackBytes, {0, left < call.chunk ? static_cast<uint32_t>(left) : call.chunk}};
}

template <int Ranks, class Format>
ANYCCL_DEVICE void sum_over_ll(const Arguments& call) {
  using Step = Steps<Ranks, 1, Aligned>;
  LlLink<Ranks> link(call);
  const Window window = only_window(call);
  Step::scatter(call, link, window);
  link.finish();
  Step::template combine<Sum<Format>>(call, link, window, Action::reduce, false, thread_count());
}

template <int Ranks, class Access>
ANYCCL_DEVICE void move_over_ll(const Arguments& call) {
  using Step = Steps<Ranks, 1, Access>;
  LlLink<Ranks> link(call);
  const Window window = only_window(call);
  Step::scatter(call, link, window);
  link.finish();
  Step::collect(call, link, window, 0, true, thread_count());
}

template <int Ranks, class Access, class Reduction>
ANYCCL_DEVICE void combine_over_ll(const Arguments& call) {
  using Step = Steps<Ranks, 1, Access>;
  LlLink<Ranks> link(call);
  const Window window = only_window(call);
  Step::scatter(call, link, window);
  link.finish();
  Step::template combine<Reduction>(call, link, window, call.action, call.hops == 2, thread_count());
  if (call.hops == 2) Step::collect(call, link, window, 1, false, thread_count());
}

template <int Ranks, class Access, class Reduction>
ANYCCL_DEVICE void run_staged(const Arguments& call) {
  using Step = Steps<Ranks, kUnrollFor<Ranks>, Access>;
  StagedLink<Ranks> link(call);
  run_pipeline(
      link, chunks_of_block(call.packs, call.chunk), call.hops,
      [&](uint32_t chunk) ANYCCL_INLINED { Step::scatter(call, link, window_of(call, chunk)); },
      [&](uint32_t chunk) ANYCCL_INLINED {
        Step::template combine<Reduction>(call, link, window_of(call, chunk), call.action, true, thread_count());
      },
      [&](uint32_t chunk, uint32_t workers) ANYCCL_INLINED {
        const Window window = window_of(call, chunk);
        if (call.hops == 1 && call.action == Action::reduce)
          return Step::template combine<Reduction>(call, link, window, Action::reduce, false, workers);
        Step::collect(call, link, window, static_cast<int>(call.hops) - 1, call.hops == 1, workers);
      });
}

// One chunk of the zero-copy kernel. A reduction reads its slice from every rank's input. All else reads locally.
template <int Ranks, class Access, class Reduction>
ANYCCL_DEVICE void exchange_in_place(const Arguments& call, const Window& window) {
  constexpr unsigned kUnroll = kUnrollFor<Ranks>;
  const auto input = [&](int rank)
                         ANYCCL_INLINED { return span_of({call.inputs[rank], call.own_bytes}, window.offset); };
  for_each_batch<Ranks, kUnroll>(window.range, thread_count(), [&](const auto& batch) ANYCCL_INLINED {
    typename Access::Fetched fetched[kUnroll][unsigned{Ranks}] = {};
    batch.for_each(call.size, kNoRank, [&](unsigned u, int rank) ANYCCL_INLINED {
      fetched[u][rank] = Access::fetch(input(rank), batch.index(u));
    });
    Packs<Ranks> packs[kUnroll] = {};
    batch.for_each(call.size, kNoRank, [&](unsigned u, int rank) ANYCCL_INLINED {
      packs[u].of[rank] = Access::complete(input(rank), fetched[u][rank]);
    });
    Pack results[kUnroll] = {};
    if (call.action == Action::reduce) Reduction::template fold<kUnroll>(call, packs, results);
    batch.for_each([&](unsigned u) ANYCCL_INLINED {
      if (call.action == Action::reduce) {
        const Pack& result = results[u];
        if (call.hops == 1) return Access::store(window.own_target(), batch.index(u), result);
        ANYCCL_UNROLL
        for (Pack& pack : packs[u].of) pack = result;
      }
      ANYCCL_UNROLL
      for (int rank = 0; rank < Ranks; ++rank) {
        if (rank < call.size)
          Access::store(span_of({call.outputs[rank], call.own_bytes}, window.offset), batch.index(u),
                        packs[u].of[rank]);
      }
    });
  });
}

// Runs a collective on symmetric buffers with no link: each rank reads its slice from the peers' inputs, and writes the
// result straight to their outputs.
//
// Invariant: a rank touches a peer's buffers only between two barriers, and so only while that peer's kernel is
// running. In an all-reduce of two ranks, both pass the first barrier. Rank 0 then reads the first half of both inputs
// and writes the first half of both outputs, and rank 1 does the same with the second halves. The second barrier keeps
// each kernel from ending while the other still reads its input or writes its output. A kernel that gives up cannot
// wait for that. A slow peer then fails its own second barrier, but may still have written its part of this rank's
// output. So each element is either right or NaN.
//
// The first barrier needs no release, because earlier kernels wrote the inputs. Nor does the second in a
// reduce-scatter, which writes nothing to a peer.
template <int Ranks, class Access, class Reduction>
ANYCCL_DEVICE void run_zero_copy(const Arguments& call) {
  BlockBarrier<Ranks> barrier(call);
  const uint32_t chunks = chunks_of_block(call.packs, call.chunk);
  barrier.arrive(false);
  barrier.wait();
  for (uint32_t chunk = 0; chunk < chunks && !barrier.has_given_up(); ++chunk)
    exchange_in_place<Ranks, Access, Reduction>(call, window_of(call, chunk));
  barrier.arrive(call.hops == 2 || call.action == Action::store);
  barrier.wait();
  barrier.finish();
  for (uint32_t chunk = 0; chunk < chunks && barrier.has_given_up(); ++chunk) {
    const Window window = window_of(call, chunk);
    for_each_batch<Ranks, 1>(window.range, thread_count(), [&](const auto& batch) ANYCCL_INLINED {
      Access::store(window.own_target(), batch.first, nan_pack());
      batch.for_each(call.size, call.rank, [&](unsigned /*u*/, int rank) ANYCCL_INLINED {
        Access::store(window.target(rank), batch.first, nan_pack());
      });
    });
  }
}

}  // namespace anyccl::device::direct
