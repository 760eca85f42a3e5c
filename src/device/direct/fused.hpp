// The all-reduce that is fused with the norm. Each block takes whole rows, and feeds their sums straight from the link
// into the norm, without storing them first. Each row must be a whole number of packs long.
//
// With one hop, a block sends its rows to every peer, and each rank adds them up itself. With two, the rows that a
// block takes at a time are cut into one slice for each rank, as in a plain all-reduce.
#pragma once

#include "device/direct/collectives.hpp"
#include "device/direct/norm.hpp"

namespace anyccl::device::direct {

// The slices of one chunk of rows. The call's own source is the whole input.
struct RowSlices {
  // The thread that normalises a pack is not the one that has reduced it.
  static constexpr bool kSendsResultToItself = true;

  ANYCCL_DEVICE RowSlices(const Arguments& arguments, uint32_t row_packs, uint32_t chunk)
      : call(arguments),
        first_row((uint64_t{chunk} * block_count() + block_index()) * call.norm.rows_at_a_time),
        rows(call.norm.rows - first_row < call.norm.rows_at_a_time ? static_cast<uint32_t>(call.norm.rows - first_row)
                                                                   : call.norm.rows_at_a_time),
        all{call.own_source.data + first_row * row_packs * kPackBytes, rows * row_packs * kPackBytes},
        range{0, call.slot_packs} {}

  ANYCCL_DEVICE Span source(int rank) const {
    if (call.hops == 1) return all;
    const uint32_t skipped = static_cast<uint32_t>(rank) * call.slot_packs * kPackBytes;
    return {reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(all.data) + skipped),
            all.bytes > skipped ? all.bytes - skipped : 0};
  }
  ANYCCL_DEVICE Span common_source() const { return {all.data, call.hops == 1 ? all.bytes : 0}; }
  ANYCCL_DEVICE Span own_source() const { return source(call.rank); }
  ANYCCL_DEVICE Span own_slice() const { return own_source(); }
  static ANYCCL_DEVICE Span own_target() { return {nullptr, 0}; }

  const Arguments& call;
  uint64_t first_row;
  uint32_t rows;
  Span all;
  Range range;
};

template <int Ranks, class Format, class Access, bool WholePacks, unsigned Rows>
struct Fused {
  using Step = Steps<Ranks, Rows == 1 ? 1 : kUnrollFor<Ranks>, Access>;
  using Normalise = Normaliser<Format, WholePacks, Rows>;

  static ANYCCL_DEVICE void over_ll(const Arguments& call) {
    LlLink<Ranks> link(call, block_index() * slot_of(call, static_cast<int>(call.hops), 0));
    Normalise normaliser(call.norm);
    const RowSlices slices(call, static_cast<uint32_t>(normaliser.row_packs()), 0);
    Step::scatter(call, link, slices);
    link.finish();
    if (call.hops == 2) forward(call, link, slices);
    finish(call, link, slices, normaliser);
  }

  static ANYCCL_DEVICE void staged(const Arguments& call) {
    StagedLink<Ranks> link(call);
    Normalise normaliser(call.norm);
    const auto slices = [&](uint32_t chunk) ANYCCL_INLINED {
      return RowSlices(call, static_cast<uint32_t>(normaliser.row_packs()), chunk);
    };
    run_pipeline(
        link, chunks_of_block(call.norm.rows, call.norm.rows_at_a_time), call.hops,
        [&](uint32_t chunk) ANYCCL_INLINED { Step::scatter(call, link, slices(chunk)); },
        [&](uint32_t chunk) ANYCCL_INLINED { forward(call, link, slices(chunk)); },
        [&](uint32_t chunk, uint32_t /*workers*/) ANYCCL_INLINED { finish(call, link, slices(chunk), normaliser); });
  }

 private:
  // Several rows of many ranks would not fit in the registers, so the staged kernel takes one hop only between two.
  static constexpr bool kMayTakeOneHop = Rows == 1 || Ranks == 2;

  template <class Link>
  static ANYCCL_DEVICE void forward(const Arguments& call, Link& link, const RowSlices& slices) {
    Step::template combine<Sum<Format>>(call, link, slices, Action::reduce, true, thread_count());
  }

  template <class Link>
  static ANYCCL_DEVICE void finish(const Arguments& call, Link& link, const RowSlices& slices, Normalise& normaliser) {
    const auto row_packs = static_cast<uint32_t>(normaliser.row_packs());
    ANYCCL_KEEP_ROLLED
    for (uint32_t row = 0; row < slices.rows; row += Rows) {
      const uint32_t rows = slices.rows - row < Rows ? slices.rows - row : Rows;
      normaliser.run(slices.first_row + row, rows, [&](uint64_t pack, Pack* sums) ANYCCL_INLINED {
        const Batch<Ranks, Rows> batch{row * row_packs + static_cast<uint32_t>(pack), (row + rows) * row_packs,
                                       row_packs};
        if constexpr (kMayTakeOneHop) {
          if (call.hops == 1) return add_up_rows(call, link, slices, batch, sums);
        }
        batch.for_each([&](unsigned u) ANYCCL_INLINED { sums[u] = link.receive_result(batch.index(u)); });
      });
    }
  }

  template <class Link>
  static ANYCCL_DEVICE void add_up_rows(const Arguments& call, Link& link, const RowSlices& slices,
                                        const Batch<Ranks, Rows>& batch, Pack* sums) {
    batch.for_each([&](unsigned u) ANYCCL_INLINED { sums[u] = load<Access>(slices.all, batch.index(u)); });
    Packs<Ranks> packs[Rows] = {};
    link.receive(0, batch, [](int /*rank*/, uint32_t /*pack*/) ANYCCL_INLINED { return true; }, packs);
    batch.for_each([&](unsigned u) ANYCCL_INLINED {
      ANYCCL_UNROLL
      for (int rank = 0; rank < Ranks; ++rank)
        packs[u].of[rank] = choose(rank == call.rank, sums[u], packs[u].of[rank]);
      Sum<Format>::template fold<1>(call, &packs[u], &sums[u]);
    });
  }
};

}  // namespace anyccl::device::direct
