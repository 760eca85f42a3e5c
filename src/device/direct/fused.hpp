// An all-reduce over the LL protocol that is fused with the norm. Its last phase receives the data row by row, and
// feeds it straight into the norm without storing it first.
#pragma once

#include "device/direct/collectives.hpp"
#include "device/direct/norm.hpp"

namespace anyccl::device::direct {

// Each row must consist of whole packs. A rank also sends to itself, because the block that normalises a row is not
// always the block that loaded or reduced it. A pack that never arrives counts as NaN, which the norm spreads over its
// row.
template <int Ranks>
ANYCCL_DEVICE void all_reduce_and_normalise(const Arguments& call) {
  using Variant = Fast<Ranks, 1>;
  LlLink<Ranks> link(call);
  if (call.gathers == 0) {
    send_whole_input(call, link, kNoRank);
  } else {
    for_each_range(call, [&](Range range) ANYCCL_INLINED {
      link.start(range);
      scatter<Variant>(call, link, range, call.rank);
      return complete_own_slice<Variant>(call, link, range, nullptr, kNoRank);
    });
    link.start({});
  }
  link.finish();

  const auto slice_packs = static_cast<uint32_t>(call.packs);
  with_common_format(call.dtype, [&](auto format) ANYCCL_INLINED {
    using Format = decltype(format);
    const uint64_t row_packs = call.norm.columns * Format::kBytes / kPackBytes;
    for (uint64_t row = block_index(); row < call.norm.rows; row += block_count()) {
      normalise_row<Format, true>(call.norm, row, call.out, [&](uint64_t pack) ANYCCL_INLINED {
        const auto index = static_cast<uint32_t>(row * row_packs + pack);
        if (call.gathers != 0) return link.receive_one(1, static_cast<int>(index / slice_packs), index % slice_packs);
        Batch<Ranks, 1> batch(index, index + 1);
        if (!link.receive(0, batch, kNoRank)) return nan_pack();
        return Variant::template fold_as<Format>(call, batch.packs[0]);
      });
    }
  });
}

}  // namespace anyccl::device::direct
