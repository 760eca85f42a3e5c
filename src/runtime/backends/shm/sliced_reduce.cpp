#include "runtime/backends/shm/sliced_reduce.hpp"

#include "base/align.hpp"

namespace anyccl::runtime::shm {

SlicedReduce::SlicedReduce(Workspace& workspace, const Call& call, bool zero_copy)
    : workspace_(workspace),
      call_(call),
      zero_copy_(zero_copy),
      wants_result_(call.has_output(static_cast<int>(workspace.me))),
      streaming_(call.bytes() >= workspace.tuning.streaming_from && call.in != call.out),
      slice_bytes_(
          std::min(workspace.piece_per_peer,
                   base::round_up(std::max<size_t>(base::divide_up(call.bytes(), workspace.ranks), 1), kCacheLine))),
      pieces_(base::divide_up(call.bytes(), slice_bytes_ * workspace.ranks)),
      step_(zero_copy ? 1 : 0) {}

Step SlicedReduce::step() {
  const size_t step = step_++;
  if (step >= 2 && wants_result_) collect(step - 2);
  if (step >= 1 && step <= pieces_) reduce(step - 1);
  if (step < pieces_ && !zero_copy_) stage(step);
  return step <= pieces_ ? Step::post : Step::finished;
}

void SlicedReduce::stage(size_t piece) {
  for (size_t peer = 0; peer < workspace_.ranks; ++peer) {
    const Part part = slice(piece, peer);
    if (peer != workspace_.me)
      workspace_.copy(workspace_.rounds.send_buffer_for(peer), call_.in_at(part.offset), part.bytes);
  }
}

void SlicedReduce::reduce(size_t piece) {
  const size_t me = workspace_.me;
  const Part part = slice(piece, me);
  if (part.bytes == 0) return;
  for (size_t peer = 0; peer < workspace_.ranks; ++peer) {
    if (peer == me) {
      workspace_.sources[peer] = call_.in_at(part.offset);
    } else {
      workspace_.sources[peer] =
          zero_copy_ ? workspace_.views[peer].loadable + part.offset : workspace_.rounds.recv_buffer_from(peer);
    }
  }
  std::optional<PeerMemory::ReadGuard> guard;
  if (zero_copy_) guard.emplace(workspace_.memory);
  std::byte* const for_peers = workspace_.rounds.send_buffer(slice_bytes_);
  if (wants_result_) {
    workspace_.fold_sources(call_, part.bytes, call_.out_at(part.offset),
                            call_.kind == ANYCCL_ALL_REDUCE ? for_peers : nullptr, streaming_);
  } else {
    workspace_.fold_sources(call_, part.bytes, for_peers, nullptr, false);
  }
  if (zero_copy_) workspace_.memory.confirm_reads();
}

void SlicedReduce::collect(size_t piece) {
  for (size_t i = 1; i < workspace_.ranks; ++i) {
    const size_t peer = workspace_.me + i - (workspace_.me + i >= workspace_.ranks ? workspace_.ranks : 0);
    const Part part = slice(piece, peer);
    workspace_.copy(call_.out_at(part.offset), workspace_.rounds.recv_buffer(peer, slice_bytes_), part.bytes,
                    streaming_);
  }
}

}  // namespace anyccl::runtime::shm
