#include "runtime/backends/shm/sliced_reduce.hpp"

#include "base/align.hpp"

namespace anyccl::runtime::shm {

SlicedReduce::SlicedReduce(RankState& state, const Call& call, bool zero_copy)
    : state_(state),
      call_(call),
      zero_copy_(zero_copy),
      wants_result_(call.has_output(static_cast<int>(state.me))),
      streaming_(call.bytes() >= state.tuning.streaming_from && call.in != call.out),
      slice_bytes_(
          std::min(state.piece_per_peer,
                   base::round_up(std::max<size_t>(base::divide_up(call.bytes(), state.ranks), 1), kCacheLine))),
      pieces_(base::divide_up(call.bytes(), slice_bytes_ * state.ranks)),
      step_(zero_copy ? 1 : 0) {}

StepResult SlicedReduce::step() {
  const size_t step = step_++;
  if (step >= 2 && wants_result_) collect(step - 2);
  if (step >= 1 && step <= pieces_) reduce(step - 1);
  if (step < pieces_ && !zero_copy_) stage(step);
  return step <= pieces_ ? StepResult::post : StepResult::finished;
}

void SlicedReduce::stage(size_t piece) {
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    const Part part = slice(piece, peer);
    if (peer != state_.me) state_.copy(state_.rounds.send_buffer_for(peer), call_.in_at(part.offset), part.bytes);
  }
}

void SlicedReduce::reduce(size_t piece) {
  const size_t me = state_.me;
  const Part part = slice(piece, me);
  if (part.bytes == 0) return;
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    if (peer == me) {
      state_.sources[peer] = call_.in_at(part.offset);
    } else {
      state_.sources[peer] =
          zero_copy_ ? state_.views[peer].loadable + part.offset : state_.rounds.recv_buffer_from(peer);
    }
  }
  std::optional<PeerMemory::ReadGuard> guard;
  if (zero_copy_) guard.emplace(state_.memory);
  std::byte* const for_peers = state_.rounds.send_buffer(slice_bytes_);
  if (wants_result_) {
    state_.fold_sources(call_, part.bytes, call_.out_at(part.offset),
                        call_.kind == ANYCCL_ALL_REDUCE ? for_peers : nullptr, streaming_);
  } else {
    state_.fold_sources(call_, part.bytes, for_peers, nullptr, false);
  }
  if (zero_copy_) state_.memory.confirm_reads();
}

void SlicedReduce::collect(size_t piece) {
  for (size_t i = 1; i < state_.ranks; ++i) {
    const size_t peer = state_.me + i - (state_.me + i >= state_.ranks ? state_.ranks : 0);
    const Part part = slice(piece, peer);
    state_.copy(call_.out_at(part.offset), state_.rounds.recv_buffer(peer, slice_bytes_), part.bytes, streaming_);
  }
}

}  // namespace anyccl::runtime::shm
