// The two ends of a message must cut it up alike, although each may launch it together with other messages. So that
// depends only on its size, on its kind of call, on its two ranks, and on the layout of the workspace.
#include <algorithm>

#include "anyccl/device/platform.hpp"
#include "base/align.hpp"
#include "base/reused.hpp"
#include "runtime/backends/direct/launcher.hpp"
#include "runtime/gpu/launch.hpp"

namespace anyccl::runtime::direct {
namespace {

using device::direct::MessageArguments;

// One kernel has at most one message to each peer and one from each. Further ones go to the kernels after it.
class MessageKernels {
 public:
  struct Launch {
    MessageArguments arguments;
    size_t blocks = 0;
    size_t own_blocks = 0;  // For the message to this rank itself.
    size_t longest_share = 0;
    bool all_are_short = true;
  };

  MessageKernels(const Workspace& workspace, std::vector<Launch>& launches)
      : workspace_(workspace), launches_(launches) {
    launches_.clear();
  }

  // `together` is the number of messages that the call is known to send.
  void add(bool is_send, int peer, const void* buffer, const Part& part, size_t together) {
    if (part.bytes == 0) return;
    const size_t index = added_[is_send ? 1 : 0][static_cast<size_t>(peer)]++;
    if (index == launches_.size()) launches_.push_back({workspace_.queues()});
    const device::direct::Slice slice = slice_of(buffer, part);
    Launch& launch = launches_[index];
    if (peer != launch.arguments.rank) return add_message(launch, is_send, peer, slice, together);
    if (is_send) return add_own_source(launch, slice, together);
    launch.arguments.own_target = slice.data;
  }

 private:
  // Smaller shares would keep more blocks waiting for their counters than copying.
  static constexpr std::array<size_t, 2> kSmallestShare = {16 << 10, 2 << 10};

  // A block moves its shares one after another. So messages that travel together each take a part of the blocks, as
  // long as their shares still fit in one slot.
  static size_t share_for(const MessageArguments& arguments, size_t kind, size_t bytes, size_t together) {
    const size_t even = base::divide_up(bytes, arguments.blocks[kind]);
    const size_t slot = size_t{arguments.slot_packs[kind]} * device::kPackBytes;
    const size_t share = std::max(even, std::min(std::max(even * together, kSmallestShare[kind]), slot));
    return base::round_up(share, slot % 512 != 0 ? device::kPackBytes : 512);
  }

  // Returns 1 if the message fits the LL queues, and otherwise 0.
  static size_t kind_of(const MessageArguments& arguments, device::direct::Slice slice) {
    return slice.bytes <= size_t{arguments.blocks[1]} * arguments.slot_packs[1] * device::kPackBytes ? 1 : 0;
  }

  void add_message(Launch& launch, bool is_send, int peer, device::direct::Slice slice, size_t together) const {
    MessageArguments& arguments = launch.arguments;
    const size_t kind = kind_of(arguments, slice);
    const size_t blocks = arguments.blocks[kind];
    const size_t share = share_for(arguments, kind, slice.bytes, together);
    // The messages to different peers start on different blocks, so that short ones are moved side by side.
    const size_t shares = base::divide_up(slice.bytes, share);
    const int distance = ((is_send ? peer - arguments.rank : arguments.rank - peer) + arguments.size) % arguments.size;
    const size_t first_block = static_cast<size_t>(distance - 1) * shares % blocks;
    arguments.messages[arguments.count++] = {slice,
                                             workspace_.queues_of(static_cast<size_t>(peer)),
                                             share,
                                             static_cast<uint32_t>(first_block),
                                             static_cast<uint8_t>(peer),
                                             static_cast<uint8_t>(is_send),
                                             static_cast<uint8_t>(kind)};
    launch.blocks = std::max(launch.blocks, std::min(first_block + shares, blocks));
    launch.longest_share = std::max(launch.longest_share, share);
    launch.all_are_short &= kind == 1;
  }

  static void add_own_source(Launch& launch, device::direct::Slice slice, size_t together) {
    constexpr size_t kLargestPiece = 1 << 20;
    MessageArguments& arguments = launch.arguments;
    const size_t piece =
        std::min(share_for(arguments, kind_of(arguments, slice), slice.bytes, together), kLargestPiece);
    launch.longest_share = std::max(launch.longest_share, piece);
    launch.all_are_short &= piece <= size_t{device::direct::kThreads} * device::kPackBytes;
    arguments.own_source = slice;
    arguments.own_piece = static_cast<uint32_t>(piece);
    launch.own_blocks = base::divide_up(slice.bytes, piece);
  }

  const Workspace& workspace_;
  std::vector<Launch>& launches_;
  std::array<std::array<size_t, device::direct::kMostRanks>, 2> added_{};
};

}  // namespace

void Launcher::launch_messages(std::span<const Call* const> calls, void* stream) const {
  const base::Reused<std::vector<MessageKernels::Launch>> launches;
  MessageKernels kernels_to_launch(workspace, *launches);
  const auto ranks = static_cast<size_t>(workspace.queues().size);
  for (const Call* call : calls) {
    if (call->kind == ANYCCL_SEND) kernels_to_launch.add(true, call->peer, call->in, {0, call->bytes()}, 1);
    if (call->kind == ANYCCL_RECV) kernels_to_launch.add(false, call->peer, call->out, {0, call->bytes()}, 1);
    for (int peer = 0; call->kind == ANYCCL_ALL_TO_ALL_V && peer < workspace.queues().size; ++peer) {
      kernels_to_launch.add(true, peer, call->in, call->part_for(peer), ranks);
      kernels_to_launch.add(false, peer, call->out, call->part_from(peer), ranks);
    }
  }
  for (auto& [arguments, message_blocks, own_blocks, longest_share, all_are_short] : *launches) {
    const size_t blocks = std::min<size_t>(message_blocks + own_blocks, arguments.blocks[0]);
    const size_t threads = std::min<size_t>(base::round_up(base::divide_up(longest_share, device::kPackBytes), 64),
                                            device::direct::kThreads);
    const Grid grid{static_cast<unsigned>(blocks), static_cast<unsigned>(threads), may_use_pdl(blocks)};
    arguments.watch = watch;
    arguments.uses_pdl = grid.pdl ? 1 : 0;
    launch_kernel(gpu, kernels.for_messages(all_are_short), grid, &arguments, stream);
  }
}

}  // namespace anyccl::runtime::direct
