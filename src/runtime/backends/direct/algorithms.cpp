#include "runtime/backends/direct/algorithms.hpp"

#include <algorithm>

#include "base/align.hpp"
#include "device/direct/packets.hpp"

namespace anyccl::runtime::direct {
namespace {

using base::divide_up;
using device::direct::Action;
using device::direct::kThreads;

constexpr size_t kPack = device::kPackBytes;
constexpr size_t kWarp = 32;

struct Request {
  const Tuning& tuning;
  const Call& call;
  size_t ranks;
  bool symmetric;
  size_t bytes = larger_buffer(call, ranks);
};

// Whole warps then work on whole cache lines.
size_t in_warps(size_t packs) { return packs < kWarp ? packs : base::round_up(packs, kWarp); }

bool can_take_two_hops(const Request& request) {
  const anyccl_collective kind = request.call.kind;
  // Between two ranks, a second hop would not relieve a broadcast's root.
  return kind == ANYCCL_BROADCAST ? request.ranks > 2
                                  : (kind == ANYCCL_ALL_REDUCE || kind == ANYCCL_REDUCE) && request.ranks > 1;
}

bool prefers_one_hop(const Request& request) {
  return !can_take_two_hops(request) || request.bytes <= request.tuning.one_shot_to;
}

// An empty call, such as a barrier, still exchanges one pack.
size_t longest_slice(const Request& request, size_t hops) {
  const Call& call = request.call;
  size_t bytes = hops == 2 ? divide_up(call.bytes(), request.ranks) : call.bytes();
  if (call.uneven != nullptr) bytes = std::ranges::max(call.uneven_parts(), {}, &Part::bytes).bytes;
  const size_t packs = std::max<size_t>(divide_up(bytes, kPack), 1);
  return hops == 2 ? in_warps(packs) : packs;
}

// Starts a plan, in which each block takes an even share of each slice, in chunks of at most `largest_chunk`.
Plan share_out(const Request& request, size_t hops, size_t blocks, size_t largest_chunk) {
  Plan plan{.hops = hops, .packs = longest_slice(request, hops)};
  plan.action = traits(request.call.kind).reduces ? Action::reduce : hops == 2 ? Action::take_root : Action::store;
  const size_t share = std::max(divide_up(plan.packs, blocks), request.tuning.block_bytes / kPack);
  plan.chunk = std::min(in_warps(divide_up(share, divide_up(share, largest_chunk))), largest_chunk);
  plan.blocks = std::min(divide_up(plan.packs, plan.chunk), blocks);
  return plan;
}

bool fits_ll_buffer(const Request& request, size_t packets) {
  return request.bytes <= request.tuning.ll_to && packets <= request.tuning.ll_buffer / sizeof(device::direct::Packet);
}

template <size_t Hops>
bool ll_applies(const Request& request) {
  return (Hops == 1 ? prefers_one_hop(request) : can_take_two_hops(request)) &&
         fits_ll_buffer(request, Hops * request.ranks * in_warps(longest_slice(request, Hops)));
}

// PDL needs room for two kernels, and gains more than further blocks would while each thread has only one batch.
size_t blocks_for(const Request& request, size_t hops, size_t packs_of_thread) {
  const size_t needed = divide_up(longest_slice(request, hops), kThreads * packs_of_thread);
  return std::min(request.tuning.blocks, std::max(request.tuning.resident_blocks / 2, needed));
}

template <size_t Hops>
Plan plan_ll(const Request& request) {
  Plan plan = share_out(request, Hops, blocks_for(request, Hops, 1), UINT32_MAX);
  plan.slot_packs = in_warps(plan.packs);
  return plan;
}

template <size_t Hops>
Plan plan_staged(const Request& request) {
  const Tuning& tuning = request.tuning;
  const bool whole_buffer = Hops == 1 && request.bytes == request.call.bytes();
  size_t largest = tuning.area_packs(request.ranks) / (Hops * request.ranks);
  if (largest > kWarp) largest = base::round_down(largest, kWarp);
  if (longest_slice(request, Hops) > largest * tuning.blocks) {
    // Short rounds keep the staging areas in the cache. One warp is busy with the barrier, and the others should all
    // have work for each of their unrolled loads.
    constexpr size_t kWorkers = kThreads - kWarp;
    largest = std::clamp<size_t>(tuning.round_bytes / kPack / (whole_buffer ? 1 : request.ranks), 1, largest);
    for (const size_t step : {kWarp, kWorkers, 4 * kWorkers}) {
      if (largest > step) largest = base::round_down(largest, step);
    }
  }
  Plan plan = share_out(request, Hops, tuning.blocks, largest);
  plan.slot_packs = plan.chunk;
  return plan;
}

Plan plan_zero_copy(const Request& request) {
  constexpr size_t kLargestChunk = 1 << 22;
  const size_t hops = request.call.kind == ANYCCL_ALL_REDUCE ? 2 : 1;
  return share_out(request, hops, blocks_for(request, hops, device::direct::kMostRanks / request.ranks), kLargestChunk);
}

size_t row_bytes(const Request& request) { return request.call.norm->columns * traits(request.call.dtype).bytes; }
size_t fused_row_packs(const Request& request) { return row_bytes(request) / kPack; }

// The fused kernels take rows of whole packs.
bool can_fuse(const Request& request) {
  return request.call.norm != nullptr && request.tuning.fused_rows != 0 && row_bytes(request) != 0 &&
         row_bytes(request) % kPack == 0;
}

Plan plan_fused(const Request& request, size_t hops, size_t most_rows) {
  const size_t rows = request.call.norm->rows;
  const size_t share = divide_up(rows, request.tuning.blocks);
  Plan plan{.action = Action::reduce, .hops = hops, .rows_at_a_time = std::min(share, most_rows)};
  plan.blocks = std::min(divide_up(rows, plan.rows_at_a_time), request.tuning.blocks);
  plan.slot_packs = divide_up(plan.rows_at_a_time * fused_row_packs(request), hops == 2 ? request.ranks : 1);
  return plan;
}

Plan plan_ll_fused(const Request& request) {
  return plan_fused(request, request.bytes <= request.tuning.fused_one_shot_to ? 1 : 2, SIZE_MAX);
}

bool ll_fused_applies(const Request& request) {
  if (!can_fuse(request)) return false;
  const Plan plan = plan_ll_fused(request);
  return plan.rows_at_a_time <= request.tuning.fused_rows &&
         fits_ll_buffer(request, plan.blocks * plan.hops * request.ranks * plan.slot_packs);
}

size_t staged_fused_hops(const Request& request) {
  return request.ranks <= 2 && request.bytes <= request.tuning.fused_one_shot_to ? 1 : 2;
}

size_t rows_in_area(const Request& request) {
  const size_t hops = staged_fused_hops(request);
  const size_t slot_packs = request.tuning.area_packs(request.ranks) / (hops * request.ranks);
  return slot_packs * (hops == 2 ? request.ranks : 1) / fused_row_packs(request);
}

bool staged_fused_applies(const Request& request) { return can_fuse(request) && rows_in_area(request) != 0; }

Plan plan_staged_fused(const Request& request) {
  constexpr size_t kNormalisedTogether = 4;
  const size_t in_round = std::max<size_t>(request.tuning.round_bytes / kPack / fused_row_packs(request), 1);
  const size_t rows = std::min(rows_in_area(request), in_round);
  return plan_fused(request, staged_fused_hops(request),
                    rows > kNormalisedTogether ? base::round_down(rows, kNormalisedTogether) : rows);
}

struct Algorithm {
  bool (*applies)(const Request&);
  Plan (*plan)(const Request&);
  Kernel kernel;
};

// The first entry that applies runs the call. docs/direct.md describes them.
constexpr std::array<Algorithm, 8> kAlgorithms = {{
    {ll_fused_applies, plan_ll_fused, Kernel::ll_fused},
    {staged_fused_applies, plan_staged_fused, Kernel::staged_fused},
    {[](const Request& request) { return request.symmetric; }, plan_zero_copy, Kernel::zero_copy},
    {[](const Request& request) { return traits(request.call.kind).reduces && ll_applies<1>(request); }, plan_ll<1>,
     Kernel::ll_combine},
    {ll_applies<1>, plan_ll<1>, Kernel::ll_move},
    {ll_applies<2>, plan_ll<2>, Kernel::ll_combine},
    {prefers_one_hop, plan_staged<1>, Kernel::staged},
    {[](const Request&) { return true; }, plan_staged<2>, Kernel::staged},
}};

}  // namespace

bool could_be_symmetric(const Tuning& tuning, const Call& call, size_t ranks) {
  const bool has_zero_copy = call.kind == ANYCCL_ALL_REDUCE || call.kind == ANYCCL_REDUCE_SCATTER ||
                             call.kind == ANYCCL_ALL_GATHER || call.kind == ANYCCL_ALL_TO_ALL;
  if (!has_zero_copy || call.count == 0) return false;
  const Request request{tuning, call, ranks, false};
  return request.bytes >= tuning.symmetric_from && !ll_fused_applies(request) && !staged_fused_applies(request);
}

Plan plan_for(const Tuning& tuning, const Call& call, size_t ranks, bool symmetric) {
  const Request request{tuning, call, ranks, symmetric};
  const Algorithm& chosen =
      *std::ranges::find_if(kAlgorithms, [&](const Algorithm& each) { return each.applies(request); });
  Plan plan = chosen.plan(request);
  plan.kernel = chosen.kernel;
  return plan;
}

}  // namespace anyccl::runtime::direct
