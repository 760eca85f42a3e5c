#include "runtime/backends/direct/workspace.hpp"

#include <algorithm>
#include <bit>

#include "anyccl/device/platform.hpp"
#include "base/align.hpp"
#include "runtime/gpu/exit.hpp"
#include "runtime/gpu/own_kernels.hpp"
#include "runtime/norm/norm.hpp"

namespace anyccl::runtime::direct {

using device::direct::Channel;

Workspace::Workspace(const std::shared_ptr<Monitor>& monitor, const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
                     const std::string& overrides) {
  Agreement agreement(*node, "starting the direct back end");
  const size_t ranks = node->size();
  const size_t sharers = count_gpu_sharing(agreement, gpu).most_anywhere;
  // Each block takes a whole multiprocessor, and the ranks that share a GPU divide those between them.
  resident_blocks_ =
      std::ranges::min(agreement.gather([&] { return static_cast<size_t>(gpu.processor_count()); })) / sharers;
  const std::vector<Tuning> tunings = agreement.gather([&] {
    free_deferred_regions();
    load_kernels(gpu, ranks);
    return tuning_ = tuning_for(ranks, resident_blocks_, overrides);
  });
  if (const auto other = std::ranges::adjacent_find(tunings, std::not_equal_to()); other != tunings.end()) {
    const auto rank = static_cast<int>(other - tunings.begin());
    throw Failure(
        ANYCCL_MISMATCH,
        base::concat("ranks ", rank, " and ", rank + 1, " disagree on ANYCCL_DIRECT_TUNING; set it alike on all"),
        {rank, rank + 1});
  }
  region_ = share_by_ipc(agreement, gpu, (1 + tuning_.streams) * channel_bytes(ranks));
  try {
    agreement.run_on_all([&] {
      initialise_region(*region_, gpu, node->wait_policy());
      kernel_watch_ = KernelWatch::start(monitor, node, &gpu, std::nullopt);
    });
  } catch (...) {
    release(false);
    throw;
  }
  lay_out_channels(*node);
}

// All kernels are loaded now, because loading waits for running kernels, and later one of those may be waiting for this
// rank.
void Workspace::load_kernels(Gpu& gpu, size_t ranks) {
  const std::string fast = base::concat("fast", std::bit_ceil(std::max<size_t>(ranks, 2)));
  constexpr std::array kNames = {"ll", "staged", "symmetric"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    kernels_[0][i] = own_kernel(gpu, kNames[i], "general");
    kernels_[1][i] = own_kernel(gpu, kNames[i], fast);
  }
  fused_ = own_kernel(gpu, "fused", fast);
  for (const anyccl_dtype dtype : {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16})
    one_shots_[static_cast<size_t>(dtype)] = own_kernel(gpu, base::concat("one_shot_", traits(dtype).name), fast);
  has_pdl_ = uses_pdl(gpu, fast);
  check_norm_possible(gpu);
}

size_t Workspace::channel_bytes(size_t ranks) const {
  const size_t staging = tuning_.blocks * 2 * ranks * tuning_.stage_packs(ranks) * device::kPackBytes;
  return base::round_up(sizeof(Channel) + 2 * tuning_.ll_buffer + staging, alignof(Channel));
}

void Workspace::lay_out_channels(const NodeGroup& node) {
  for (size_t channel = 0; channel <= tuning_.streams; ++channel) {
    device::direct::Arguments& arguments = channels_.emplace_back();
    arguments.rank = static_cast<int32_t>(node.me());
    arguments.size = static_cast<int32_t>(node.size());
    arguments.first_epoch = static_cast<uint32_t>(tuning_.first_epoch);
    arguments.ll_buffer_bytes = static_cast<uint32_t>(tuning_.ll_buffer);
    arguments.stage_packs = static_cast<uint32_t>(tuning_.stage_packs(node.size()));
    arguments.watch = kernel_watch_->watch();
    for (size_t rank = 0; rank < node.size(); ++rank)
      arguments.channels[rank] =
          reinterpret_cast<Channel*>(region_->peers[rank] + channel * channel_bytes(node.size()));
    arguments.own = arguments.channels[node.me()];
  }
}

device::direct::Arguments Workspace::arguments(size_t channel, const Call& call, const KernelPlan& plan) const {
  device::direct::Arguments arguments = channels_[channel];
  arguments.in = static_cast<const char*>(call.in);
  arguments.out = static_cast<char*>(call.out);
  arguments.slice_bytes = plan.slice_bytes;
  arguments.stride = plan.stride;
  arguments.extent = plan.extent;
  arguments.packs = plan.packs;
  arguments.chunk = static_cast<uint32_t>(plan.chunk);
  arguments.dtype = call.dtype;
  arguments.op = call.op;
  arguments.reduces = plan.reduces ? 1 : 0;
  arguments.gathers = plan.gathers ? 1 : 0;
  return arguments;
}

void Workspace::release(bool may_wait) {
  release_region(std::move(region_), may_wait && kernel_watch_->is_healthy() && !process_is_exiting());
  if (kernel_watch_) kernel_watch_->stop();
}

}  // namespace anyccl::runtime::direct
