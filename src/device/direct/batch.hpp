// How the packs of a block are divided among its threads.
//
// Loops over ranks have a constant length and are unrolled, because an index that is known only at run time would move
// the packs from registers to local memory.
#pragma once

#include "anyccl/device/platform.hpp"

namespace anyccl::device::direct {

// The packs from `begin` up to `end` of each span.
struct Range {
  uint32_t begin;
  uint32_t end;
};

// One pack of each rank.
template <int Ranks>
struct Packs {
  Pack of[unsigned{Ranks}];
};

// The packs that one thread handles in one step: for each rank, up to `Unroll` of them that lie `stride` apart.
template <int Ranks, unsigned Unroll>
struct Batch {
  uint32_t first;
  uint32_t end;
  uint32_t stride;

  ANYCCL_DEVICE uint32_t index(unsigned u) const { return first + u * stride; }

  // Calls visit(u) for the packs that exist.
  template <class Visitor>
  ANYCCL_DEVICE void for_each(Visitor visit) const {
    ANYCCL_UNROLL
    for (unsigned u = 0; u < Unroll; ++u) {
      if (u == 0 || index(u) < end) visit(u);
    }
  }

  // Calls visit(u, rank) for those packs, and for each of `size` ranks other than `skipped`.
  template <class Visitor>
  ANYCCL_DEVICE void for_each(int size, int skipped, Visitor visit) const {
    for_each([&](unsigned u) ANYCCL_INLINED {
      ANYCCL_UNROLL
      for (int rank = 0; rank < Ranks; ++rank) {
        if (rank < size && rank != skipped) visit(u, rank);
      }
    });
  }
};

// As `skipped`, this leaves out no rank.
inline constexpr int kNoRank = -1;

// Divides a range among the first `workers` threads of the block, and calls `work` with each of this thread's batches.
template <int Ranks, unsigned Unroll, class Work>
ANYCCL_DEVICE void for_each_batch(Range range, uint32_t workers, Work work) {
  if (thread_index() >= workers) return;
  ANYCCL_KEEP_ROLLED
  for (uint32_t first = range.begin + thread_index(); first < range.end; first += Unroll * workers)
    work(Batch<Ranks, Unroll>{first, range.end, workers});
}

}  // namespace anyccl::device::direct
