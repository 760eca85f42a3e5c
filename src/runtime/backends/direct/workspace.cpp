#include "runtime/backends/direct/workspace.hpp"

#include <algorithm>
#include <thread>

#include "base/align.hpp"
#include "base/scope_exit.hpp"
#include "device/direct/packets.hpp"
#include "runtime/gpu/exit.hpp"

namespace anyccl::runtime::direct {
namespace {

using device::kPackBytes;
using device::direct::Channel;
using device::direct::kLlSlots;
using device::direct::kStagedSlots;
using device::direct::MessageArguments;

size_t channel_bytes_for(const Tuning& tuning, size_t ranks) {
  const size_t staging =
      tuning.workspace_blocks * device::direct::kStagingAreas * tuning.area_packs(ranks) * kPackBytes;
  return base::round_up(sizeof(Channel) + 2 * tuning.ll_buffer + staging, alignof(Channel));
}

// The staged queues get as much room as a channel's staging areas. By default an LL slot has a pack for each thread.
MessageArguments queues_for(const Tuning& tuning, size_t rank, size_t ranks) {
  constexpr size_t kMostLlQueues = 128;
  constexpr size_t kLargestStagedSlot = 128 << 10;
  constexpr size_t kLlBufferForEachPack = 8 << 10;
  const size_t staged_slot =
      std::min(tuning.staging / (tuning.workspace_blocks * ranks * kStagedSlots), kLargestStagedSlot);
  const size_t ll_packs = std::clamp<size_t>(tuning.ll_buffer / kLlBufferForEachPack, 1, device::direct::kThreads);
  MessageArguments queues = {};
  queues.rank = static_cast<int32_t>(rank);
  queues.size = static_cast<int32_t>(ranks);
  queues.first_epoch = static_cast<uint32_t>(tuning.first_epoch);
  queues.blocks[0] = static_cast<uint32_t>(tuning.workspace_blocks);
  queues.blocks[1] = static_cast<uint32_t>(std::min(tuning.workspace_blocks, kMostLlQueues / ranks));
  queues.slot_packs[0] = static_cast<uint32_t>(std::bit_floor(std::max<size_t>(staged_slot / kPackBytes, 1)));
  queues.slot_packs[1] = static_cast<uint32_t>(base::round_up(ll_packs, device::direct::kPacketsTogether));
  return queues;
}

size_t bytes_of(const MessageArguments& queues) {
  return sizeof(device::direct::Queues) +
         static_cast<size_t>(queues.size) *
             (size_t{queues.blocks[0]} * kStagedSlots * queues.slot_packs[0] * kPackBytes +
              size_t{queues.blocks[1]} * kLlSlots * queues.slot_packs[1] * sizeof(device::direct::Packet));
}

}  // namespace

Tuning agree_on_tuning(Agreement& agreement, const Gpu& gpu, const std::string& settings) {
  const size_t sharers = count_gpu_sharing(agreement, gpu).most_anywhere;
  // Each block takes a whole multiprocessor, and the ranks that share a GPU divide those between them.
  const size_t resident_blocks =
      std::ranges::min(agreement.gather([&] { return static_cast<size_t>(gpu.processor_count()); })) / sharers;
  const std::vector<Tuning> tunings =
      agreement.gather([&] { return tuning_for(agreement.size(), resident_blocks, settings); });
  const auto other = std::ranges::adjacent_find(tunings, std::not_equal_to());
  if (other == tunings.end()) return tunings[0];
  const auto rank = static_cast<int>(other - tunings.begin());
  throw Failure(
      ANYCCL_MISMATCH,
      base::concat("ranks ", rank, " and ", rank + 1, " disagree on ANYCCL_DIRECT_TUNING; set it alike on all"),
      {rank, rank + 1});
}

Workspace::Workspace(Agreement& agreement, Gpu& gpu, const Tuning& tuning, const std::shared_ptr<Monitor>& monitor,
                     const std::shared_ptr<NodeGroup>& node)
    : channel_bytes_(channel_bytes_for(tuning, node->size())),
      queues_offset_((1 + tuning.streams) * channel_bytes_),
      region_(share_by_ipc(agreement, gpu, queues_offset_ + bytes_of(queues_for(tuning, node->me(), node->size())))),
      queues_(queues_for(tuning, node->me(), node->size())) {
  try {
    agreement.run_on_all([&] {
      initialise_region(*region_, gpu, node->wait_policy());
      if (monitor) kernel_watch_ = KernelWatch::start(monitor, node, &gpu, std::nullopt);
    });
  } catch (...) {
    release(false);
    throw;
  }
  lay_out_channels(tuning, node->me(), node->size());
  queues_.queues = queues_of(node->me());
}

void Workspace::lay_out_channels(const Tuning& tuning, size_t rank, size_t ranks) {
  for (size_t channel = 0; channel <= tuning.streams; ++channel) {
    device::direct::Arguments& arguments = channels_.emplace_back();
    arguments.rank = static_cast<int32_t>(rank);
    arguments.reciprocal_of_size = 1 / static_cast<float>(ranks);
    arguments.size = static_cast<int32_t>(ranks);
    arguments.first_epoch = static_cast<uint32_t>(tuning.first_epoch);
    arguments.ll_buffer_bytes = static_cast<uint32_t>(tuning.ll_buffer);
    arguments.area_packs = static_cast<uint32_t>(tuning.area_packs(ranks));
    arguments.detects_overlap = channel != 0 && tuning.order_graphs == 0 ? 1 : 0;
    for (size_t peer = 0; peer < ranks; ++peer)
      arguments.peers[peer].channel = reinterpret_cast<Channel*>(region_->peers[peer] + channel * channel_bytes_);
    arguments.channel = arguments.peers[rank].channel;
  }
}

device::direct::Queues* Workspace::queues_of(size_t rank) const {
  return reinterpret_cast<device::direct::Queues*>(region_->peers[rank] + queues_offset_);
}

void Workspace::silence(Gpu& gpu) const {
  static constexpr uint32_t kSet = 1;
  const Gpu::Scope scope(&gpu);
  gpu.tolerate_captures();
  void* const stream = gpu.create_stream();
  const base::ScopeExit destroy_stream([&] { gpu.destroy_stream(stream); });
  for (const device::direct::Arguments& arguments : channels_)
    gpu.copy(&arguments.channel->silenced, &kSet, sizeof kSet, stream);
  gpu.copy(&queues_.queues->failed, &kSet, sizeof kSet, stream);
  while (!gpu.is_idle(stream)) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void Workspace::abandon() {
  kernel_watch_->keep_memory();
  release(false);
}

void Workspace::release(bool may_wait) {
  const bool healthy = !kernel_watch_ || kernel_watch_->is_healthy();
  release_region(std::move(region_), may_wait && healthy && !process_is_exiting());
  if (kernel_watch_) kernel_watch_->stop();
}

}  // namespace anyccl::runtime::direct
