#include "runtime/backends/shm/sliced_reduce.hpp"

#include "base/align.hpp"

namespace anyccl::runtime::shm {

SlicedReduce::SlicedReduce(RankState& state, const Call& call, bool zero_copy)
    : state_(state),
      call_(call),
      zero_copy_(zero_copy),
      wants_result_(call.has_output(static_cast<int>(state.me))),
      streaming_(state.streams(call, call.bytes())),
      slice_bytes_(base::round_up(
          even_piece(std::max<size_t>(base::divide_up(call.bytes(), state.ranks), 1), state.piece_per_peer()),
          kCacheLine)),
      results_offset_(state.ranks == 2 ? slice_bytes_ : 0),
      pieces_(base::divide_up(call.bytes(), slice_bytes_ * state.ranks)),
      step_(zero_copy ? 1 : 0) {}

StepResult SlicedReduce::step() {
  const size_t step = step_++;
  const bool collects = step >= 2 && wants_result_;
  const bool reduces = step >= 1 && step <= pieces_;
  const bool stages = step < pieces_ && !zero_copy_;
  std::byte* const for_peers = reduces ? state_.rounds.send_buffer(slice_bytes_) + results_offset_ : nullptr;
  if (stages) state_.rounds.use_pair_buffers();
  std::optional<PeerMemory::ReadGuard> guard;
  if (zero_copy_ && reduces) guard.emplace(state_.memory);
  state_.spread(slice_bytes_, [=, this](Part share) {
    // Streaming stores and loads from peers overlap well in one loop, but that takes slices of equal length.
    const bool together = streaming_ && collects && reduces && slice(step - 1, state_.me, share).bytes == share.bytes;
    if (collects && !together) collect(step - 2, share);
    if (reduces) reduce(step - 1, share, for_peers + share.offset, together);
    if (stages) stage(step, share);
  });
  if (guard) state_.memory.confirm_reads();
  return step <= pieces_ ? StepResult::post : StepResult::finished;
}

void SlicedReduce::stage(size_t piece, Part share) const {
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    const Part part = slice(piece, peer, share);
    if (peer != state_.me)
      state_.copy(state_.rounds.send_buffer_for(peer) + share.offset, call_.in_at(part.offset), part.bytes);
  }
}

void SlicedReduce::reduce(size_t piece, Part share, std::byte* for_peers, bool also_collects) const {
  const Part part = slice(piece, state_.me, share);
  if (part.bytes == 0) return;
  Sources sources;
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    if (peer == state_.me) {
      sources[peer] = call_.in_at(part.offset);
    } else {
      sources[peer] =
          zero_copy_ ? state_.views[peer].loadable + part.offset : state_.rounds.recv_buffer_from(peer) + share.offset;
    }
  }
  Fold what = state_.fold_of(call_, sources, part.bytes, wants_result_ ? call_.out_at(part.offset) : for_peers);
  if (call_.kind == ANYCCL_ALL_REDUCE) what.second_out = for_peers;
  what.streaming = streaming_ && wants_result_;
  std::array<Copy, kMaxMembers> copies;
  what.copies = copies.data();
  for (size_t peer = 0; also_collects && peer < state_.ranks; ++peer) {
    if (peer != state_.me) copies[static_cast<size_t>(what.copy_count++)] = result_of(peer, piece - 1, share);
  }
  fold(state_.kernels, call_.dtype, call_.op, what);
}

void SlicedReduce::collect(size_t piece, Part share) const {
  for (size_t i = 1; i < state_.ranks; ++i) {
    const size_t peer = state_.me + i - (state_.me + i >= state_.ranks ? state_.ranks : 0);
    const Copy copy = result_of(peer, piece, share);
    state_.copy(copy.to, copy.from, slice(piece, peer, share).bytes, streaming_);
  }
}

Copy SlicedReduce::result_of(size_t peer, size_t piece, Part share) const {
  return {call_.out_at(slice(piece, peer, share).offset),
          state_.rounds.recv_buffer(peer, slice_bytes_) + results_offset_ + share.offset};
}

}  // namespace anyccl::runtime::shm
