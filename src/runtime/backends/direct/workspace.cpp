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

Workspace::Workspace(const std::shared_ptr<Team>& team, Gpu& gpu, const std::string& overrides) {
  Agreement agreement(*team, "starting the direct back end");
  const size_t ranks = team->size();
  const size_t sharers = count_sharers(agreement, gpu).most_anywhere;
  // A block takes a whole processor.
  room_ = std::ranges::min(agreement.gather([&] { return static_cast<size_t>(gpu.processor_count()); })) / sharers;
  const std::vector<Tuning> tunings = agreement.gather([&] {
    free_parked_regions();
    load_kernels(gpu, ranks);
    return tuning_ = tuning_for(ranks, room_, overrides);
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
    agreement.together([&] {
      initialise_region(*region_, gpu, team->patience());
      sentry_ = Sentry::start(team, &gpu, {});
    });
  } catch (...) {
    release(false);
    throw;
  }
  lay_out_channels(*team);
}

// All at once, because loading waits for running kernels, which may be waiting for this rank.
void Workspace::load_kernels(Gpu& gpu, size_t ranks) {
  const std::string fast = base::concat("fast", std::bit_ceil(std::max<size_t>(ranks, 2)));
  constexpr std::array kNames = {"packets", "staged", "symmetric"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    kernels_[0][i] = own_kernel(gpu, kNames[i], "general");
    kernels_[1][i] = own_kernel(gpu, kNames[i], fast);
  }
  fused_ = own_kernel(gpu, "fused", fast);
  for (const anyccl_dtype dtype : {ANYCCL_F32, ANYCCL_BF16, ANYCCL_F16})
    one_shots_[static_cast<size_t>(dtype)] = own_kernel(gpu, base::concat("one_shot_", traits(dtype).name), fast);
  starts_early_ = starts_early(gpu, fast);
  check_norm_possible(gpu);
}

size_t Workspace::channel_bytes(size_t ranks) const {
  const size_t staging = tuning_.blocks * 2 * ranks * tuning_.stage_packs(ranks) * device::kPackBytes;
  return base::round_up(sizeof(Channel) + 2 * tuning_.box + staging, alignof(Channel));
}

void Workspace::lay_out_channels(const Team& team) {
  for (size_t channel = 0; channel <= tuning_.streams; ++channel) {
    device::direct::Arguments& arguments = channels_.emplace_back();
    arguments.rank = static_cast<int32_t>(team.me());
    arguments.size = static_cast<int32_t>(team.size());
    arguments.first_epoch = static_cast<uint32_t>(tuning_.first_epoch);
    arguments.box_bytes = static_cast<uint32_t>(tuning_.box);
    arguments.stage_packs = static_cast<uint32_t>(tuning_.stage_packs(team.size()));
    arguments.watch = sentry_->watch();
    for (size_t rank = 0; rank < team.size(); ++rank)
      arguments.channels[rank] =
          reinterpret_cast<Channel*>(region_->peers[rank] + channel * channel_bytes(team.size()));
    arguments.own = arguments.channels[team.me()];
  }
}

void Workspace::release(bool may_wait) {
  release_region(std::move(region_), may_wait && sentry_->is_sound() && !process_is_exiting());
  if (sentry_) sentry_->stop();
}

}  // namespace anyccl::runtime::direct
