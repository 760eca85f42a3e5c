// The algorithms of the `direct` back end, over the slices that arguments.hpp describes. A rank always reduces in rank
// order, whatever the order in which data arrives, so that results are reproducible.
//
// A call can run in place, because a thread writes a pack of the output only after the input at that position has been
// read: either by this thread, or by the rank from which the result came.
#pragma once

#include "device/direct/links.hpp"

namespace anyccl::device::direct {

// The functions below take a rank, `skipped`, to leave out. This value leaves out none.
inline constexpr int kNoRank = -1;

// A thread that has given up calls this for all its packs of the output. Each element is then either right or NaN.
template <class Variant>
ANYCCL_DEVICE void fill_with_nan(const Arguments& call) {
  for_each_range(call, [&](Range range) ANYCCL_INLINED {
    ANYCCL_KEEP_ROLLED
    for (int slice = 0; slice < (call.gathers != 0 ? call.size : 1); ++slice) {
      const Span target = span_of(call, call.out, call.gathers != 0 ? slice : call.rank, slice, range);
      ANYCCL_KEEP_ROLLED
      for (uint32_t pack = thread_index(); pack < range.count; pack += thread_count())
        Variant::store(target, pack, nan_pack());
    }
    return true;
  });
}

// Sends each slice of the input to its owner.
template <class Variant, class Link>
ANYCCL_DEVICE void scatter(const Arguments& call, Link& link, Range range, int skipped) {
  for_each_batch<Variant>(range, [&](auto& batch) ANYCCL_INLINED {
    batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
      if (rank != skipped)
        batch.packs[u][rank] = Variant::load(span_of(call, call.in, rank, rank, range), batch.index(u));
    });
    batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
      if (rank != skipped) link.send(rank, 0, batch.index(u), batch.packs[u][rank]);
    });
    return true;
  });
}

// Computes this rank's slice and stores it in `out`. If the call gathers, it also sends the slice to the other ranks.
template <class Variant, class Link>
ANYCCL_DEVICE bool complete_own_slice(const Arguments& call, Link& link, Range range, char* out, int skipped) {
  const Span source = span_of(call, call.in, call.rank, call.reduces != 0 ? call.rank : 0, range);
  const Span target = span_of(call, out, call.rank, call.gathers != 0 ? call.rank : 0, range);
  return for_each_batch<Variant>(range, [&](auto& batch) ANYCCL_INLINED {
    Pack own[Variant::kUnroll];
    ANYCCL_UNROLL
    for (unsigned u = 0; u < Variant::kUnroll; ++u) own[u] = Variant::load(source, batch.index(u));
    if (call.reduces != 0) {
      if (!link.receive(0, batch, call.rank)) return false;
      batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (rank == call.rank) batch.packs[u][rank] = own[u];
      });
      ANYCCL_UNROLL
      for (unsigned u = 0; u < Variant::kUnroll; ++u) {
        if (batch.has(u)) own[u] = Variant::fold(call, batch.packs[u]);
      }
    }
    if (call.gathers != 0) {
      batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
        if (rank != skipped) link.send(rank, static_cast<int>(call.reduces), batch.index(u), own[u]);
      });
    }
    ANYCCL_UNROLL
    for (unsigned u = 0; u < Variant::kUnroll; ++u) Variant::store(target, batch.index(u), own[u]);
    return true;
  });
}

// Receives the slices that the other ranks have completed, and stores them in the output.
template <class Variant, class Link>
ANYCCL_DEVICE bool collect_other_slices(const Arguments& call, Link& link, Range range) {
  return for_each_batch<Variant>(range, [&](auto& batch) ANYCCL_INLINED {
    if (!link.receive(static_cast<int>(call.reduces), batch, call.rank)) return false;
    batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
      if (rank != call.rank)
        Variant::store(span_of(call, call.out, rank, rank, range), batch.index(u), batch.packs[u][rank]);
    });
    return true;
  });
}

// Sends the whole input to every rank. The grid must be large enough for each block to have only one chunk.
template <int Ranks>
ANYCCL_DEVICE void send_whole_input(const Arguments& call, const LlLink<Ranks>& link, int skipped) {
  const uint32_t first = block_index() * call.chunk;
  ANYCCL_KEEP_ROLLED
  for (uint32_t pack = first + thread_index(); pack < first + call.chunk && pack < call.packs; pack += thread_count()) {
    const Pack value = load_pack(call.in + pack * kPackBytes);
    ANYCCL_UNROLL
    for (int rank = 0; rank < Ranks; ++rank) {
      if (rank < call.size && rank != skipped) link.send(rank, 0, pack, value);
    }
  }
}

// A one-shot all-reduce. It does what exchange_through would, but in a few hundred instructions, because a tiny call
// spends most of its time fetching and issuing instructions.
template <int Ranks, class Format>
ANYCCL_DEVICE void one_shot(const Arguments& call) {
  const LlLink<Ranks> link(call);
  send_whole_input(call, link, call.rank);
  link.finish();
  const uint32_t first = block_index() * call.chunk;
  ANYCCL_KEEP_ROLLED
  for (uint32_t pack = first + thread_index(); pack < first + call.chunk && pack < call.packs; pack += thread_count()) {
    Batch<Ranks, 1> batch(pack, pack + 1);
    const Pack own = load_pack(call.in + pack * kPackBytes);
    if (!link.receive(0, batch, call.rank)) {
      ANYCCL_KEEP_ROLLED
      for (; pack < first + call.chunk && pack < call.packs; pack += thread_count())
        store_pack(call.out + pack * kPackBytes, nan_pack());
      return;
    }
    ANYCCL_UNROLL
    for (int rank = 0; rank < Ranks; ++rank) {
      if (rank == call.rank) batch.packs[0][rank] = own;
    }
    store_pack(call.out + pack * kPackBytes, Fast<Ranks>::template fold_as<Format>(call, batch.packs[0]));
  }
}

// Runs a collective on any buffers, by sending their data through a link.
template <class Variant, class Link>
ANYCCL_DEVICE void exchange_through(const Arguments& call) {
  Link link(call);
  const bool complete = for_each_range(call, [&](Range range) ANYCCL_INLINED {
    link.start(range);
    if (call.reduces != 0) {
      scatter<Variant>(call, link, range, call.rank);
      if (!link.flush()) return false;
    }
    if (!complete_own_slice<Variant>(call, link, range, call.out, call.rank)) return false;
    return call.gathers == 0 || (link.flush() && collect_other_slices<Variant>(call, link, range));
  });
  link.finish();
  if (!complete) fill_with_nan<Variant>(call);
}

// Runs a collective on symmetric buffers with no link: each rank reads its slice from the peers' inputs, and writes the
// result straight to their outputs.
//
// Invariant: a rank touches a peer's buffers only between two barriers, and so only while that peer's kernel is
// running. In an all-reduce of two ranks, both pass the first barrier. Rank 0 then reads the first half of both inputs
// and writes the first half of both outputs, and rank 1 does the same with the second halves. The second barrier keeps
// each kernel from ending while the other still reads its input or writes its output. A kernel that gives up cannot
// wait for that. A slow peer then fails its own second barrier, but may still have written its part of this rank's
// output.
//
// The first barrier needs no release, because earlier kernels wrote the inputs. The second needs one only if the call
// gathers, since otherwise nothing was written to a peer.
template <class Variant>
ANYCCL_DEVICE void exchange_zero_copy(const Arguments& call) {
  BlockBarrier<Variant::kRanks> barrier(call);
  const bool has_read =
      barrier.pass(false) && for_each_range(call, [&](Range range) ANYCCL_INLINED {
        return for_each_batch<Variant>(range, [&](auto& batch) ANYCCL_INLINED {
          if (call.reduces != 0) {
            batch.for_each(call.size, [&](unsigned u, int rank) ANYCCL_INLINED {
              const Span source = span_of(call, call.inputs[rank], call.rank, call.rank, range);
              batch.packs[u][rank] = Variant::load(source, batch.index(u));
            });
          } else {
            ANYCCL_UNROLL
            for (unsigned u = 0; u < Variant::kUnroll; ++u)
              batch.packs[u][0] = Variant::load(span_of(call, call.in, call.rank, 0, range), batch.index(u));
          }
          ANYCCL_UNROLL
          for (unsigned u = 0; u < Variant::kUnroll; ++u) {
            if (!batch.has(u)) continue;
            const Pack result = call.reduces != 0 ? Variant::fold(call, batch.packs[u]) : batch.packs[u][0];
            if (call.gathers == 0) Variant::store(span_of(call, call.out, call.rank, 0, range), batch.index(u), result);
            ANYCCL_UNROLL
            for (int rank = 0; rank < Variant::kRanks; ++rank) {
              if (call.gathers != 0 && rank < call.size)
                Variant::store(span_of(call, call.outputs[rank], call.rank, call.rank, range), batch.index(u), result);
            }
          }
          return true;
        });
      });
  const bool complete = has_read && barrier.pass(call.gathers != 0);
  barrier.finish();
  if (!complete) fill_with_nan<Variant>(call);
}

}  // namespace anyccl::device::direct
