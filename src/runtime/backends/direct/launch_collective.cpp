#include <algorithm>

#include "anyccl/device/platform.hpp"
#include "base/align.hpp"
#include "base/hash.hpp"
#include "runtime/backends/direct/launcher.hpp"
#include "runtime/gpu/launch.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime::direct {
namespace {

using device::direct::Action;
using device::direct::Arguments;
using device::direct::Slice;

// With two hops, each rank completes one share of the buffer.
Part share_of(const Call& call, const Plan& plan, int rank) {
  const size_t longest = plan.packs * device::kPackBytes;
  const size_t offset = std::min(static_cast<size_t>(rank) * longest, call.bytes());
  return {offset, std::min(longest, call.bytes() - offset)};
}

void describe_slices(const Call& call, const Plan& plan, Arguments& arguments) {
  const int me = arguments.rank;
  const auto source = [&](int rank) {
    if (plan.hops == 2) return slice_of(call.in, call.has_input(me) ? share_of(call, plan, rank) : Part{});
    return slice_of(call.in, call.has_input(me) && (plan.action == Action::reduce || call.has_output(rank))
                                 ? call.part_for(rank)
                                 : Part{});
  };
  const auto target = [&](int rank) {
    if (plan.hops == 2) return slice_of(call.out, call.has_output(me) ? share_of(call, plan, rank) : Part{});
    const bool is_stored = plan.action == Action::reduce ? rank == me && call.has_output(me) : call.flows(rank, me);
    return slice_of(call.out, is_stored ? call.part_from(rank) : Part{});
  };
  // The root of a broadcast in place has its result already.
  const bool keeps_output = plan.action == Action::take_root && me == call.root && call.in == call.out;
  for (int rank = 0; rank < arguments.size; ++rank) {
    device::direct::Peer& peer = arguments.peers[rank];
    (rank == me ? arguments.own_source : peer.source) = source(rank);
    (rank == me ? arguments.own_target : peer.target) = keeps_output ? Slice{} : target(rank);
  }
  const Slice first = source(me == 0 ? arguments.size - 1 : 0);
  bool is_common = true;
  for (int rank = 0; rank < arguments.size; ++rank) {
    const Slice& other = arguments.peers[rank].source;
    is_common &= rank == me || (other.data == first.data && other.bytes == first.bytes);
  }
  if (is_common) arguments.common_source = first;
  arguments.own_bytes = plan.hops == 2 ? share_of(call, plan, me).bytes : arguments.own_source.bytes;
  if (plan.action == Action::store && arguments.own_source.data == arguments.own_target.data) arguments.own_target = {};
}

void describe_zero_copy(const Placement& placement, const Call& call, const Plan& plan, Arguments& arguments) {
  const int me = arguments.rank;
  const size_t own_share = plan.hops == 2 ? share_of(call, plan, me).offset : 0;
  for (int rank = 0; rank < arguments.size; ++rank) {
    const auto at = [&](const Region& heap, const void* buffer, const Part& part) {
      return heap.peers[static_cast<size_t>(rank)] + heap.offset_of(buffer) + part.offset + own_share;
    };
    arguments.inputs[rank] =
        placement.in ? at(*placement.in, call.in, call.part_for(me)) : slice_of(call.in, call.part_for(rank)).data;
    if (placement.out) arguments.outputs[rank] = at(*placement.out, call.out, call.part_from(me));
  }
}

bool has_aligned_slices(const Arguments& arguments) {
  const auto bits_of = [](const Slice& slice) { return reinterpret_cast<uintptr_t>(slice.data) | slice.bytes; };
  uintptr_t bits = bits_of(arguments.own_source) | bits_of(arguments.own_target);
  for (int rank = 0; rank < arguments.size; ++rank) {
    bits |= bits_of(arguments.peers[rank].source) | bits_of(arguments.peers[rank].target) |
            reinterpret_cast<uintptr_t>(arguments.inputs[rank]) | reinterpret_cast<uintptr_t>(arguments.outputs[rank]);
  }
  return bits % device::kPackBytes == 0;
}

}  // namespace

Placement place(const Tuning& tuning, const Call& call, size_t ranks,
                std::span<const std::weak_ptr<const Region>> heaps) {
  if (heaps.empty() || !could_be_symmetric(tuning, call, ranks)) return {};
  const size_t bytes = larger_buffer(call, ranks);
  Placement placement;
  uint64_t hash = 0;
  const auto locate = [&](const void* buffer, std::shared_ptr<const Region>& found) {
    for (const std::weak_ptr<const Region>& heap : heaps) {
      found = heap.lock();
      if (!found || !found->holds(buffer, bytes)) continue;
      hash = base::mix(hash + found->id, found->offset_of(buffer));
      return true;
    }
    return false;
  };
  if (traits(call.kind).reduces && !locate(call.in, placement.in)) return {};
  if (call.kind != ANYCCL_REDUCE_SCATTER && !locate(call.out, placement.out)) return {};
  placement.hash = static_cast<uint32_t>(hash) | 1;
  return placement;
}

bool Launcher::launch_collective(const Call& call, size_t channel, const Placement& placement) const {
  Arguments arguments = workspace.channel(channel);
  const auto ranks = static_cast<size_t>(arguments.size);
  if (call.kind != ANYCCL_BARRIER && larger_buffer(call, ranks) == 0) return false;
  const Plan plan = plan_for(tuning, call, ranks, placement.hash != 0);
  arguments.watch = watch;
  arguments.dtype = call.dtype;
  arguments.op = call.op;
  arguments.action = plan.action;
  arguments.root = call.root;
  arguments.hops = static_cast<uint32_t>(plan.hops);
  arguments.packs = plan.packs;
  arguments.chunk = static_cast<uint32_t>(plan.chunk);
  arguments.slot_packs = static_cast<uint32_t>(plan.slot_packs);

  const bool fused = plan.rows_at_a_time != 0;
  if (fused) {
    arguments.own_source = slice_of(call.in, {0, call.bytes()});
    arguments.norm = norm_arguments(call);
    arguments.norm.rows_at_a_time = static_cast<uint32_t>(plan.rows_at_a_time);
  } else {
    describe_slices(call, plan, arguments);
    if (plan.kernel == Kernel::zero_copy) describe_zero_copy(placement, call, plan, arguments);
  }

  // All variants of a kernel exchange the same data, so each rank takes the fastest that suits its own buffers.
  const bool aligned = has_aligned_slices(arguments) && (!fused || has_whole_packs(call));
  void* const kernel = kernels.for_collective(plan.kernel, arguments, aligned);

  // Threads that would find no work only make the launch slower.
  const size_t threads = fused ? device::direct::kThreads : base::round_up(plan.chunk, 64);
  const Grid grid{static_cast<unsigned>(plan.blocks),
                  static_cast<unsigned>(std::min<size_t>(threads, device::direct::kThreads)), may_use_pdl(plan.blocks)};
  arguments.uses_pdl = grid.pdl ? 1 : 0;
  launch_kernel(gpu, kernel, grid, &arguments, call.stream);
  return fused;
}

}  // namespace anyccl::runtime::direct
