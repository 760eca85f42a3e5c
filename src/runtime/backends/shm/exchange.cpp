#include "runtime/backends/shm/exchange.hpp"

namespace anyccl::runtime::shm {
namespace {

bool streams(const Workspace& workspace, const Call& call, size_t longest) {
  return longest * (traits(call.kind).out.per_rank ? workspace.ranks : 1) >= workspace.tuning.streaming_from;
}

// Copies or reduces one piece of each part that this rank receives: the piece that begins `from` bytes into the part.
// `peer_piece` returns the address of a peer's piece, or null if `copy_unloadable` has to fetch it. This returns false
// if that has failed.
template <class PeerPiece, class CopyUnloadable>
bool take_pieces(Workspace& workspace, const Call& call, size_t from, size_t piece, bool streaming,
                 PeerPiece peer_piece, CopyUnloadable copy_unloadable) {
  const size_t me = workspace.me;
  const int my_rank = static_cast<int>(me);
  if (!call.has_output(my_rank)) return true;
  const auto source_of = [&](size_t peer) {
    return peer == me ? call.in_at(call.part_for(my_rank).offset + from) : peer_piece(peer);
  };

  if (traits(call.kind).reduces) {
    const Part target = clip({0, call.bytes()}, from, piece);
    for (size_t peer = 0; peer < workspace.ranks; ++peer) workspace.sources[peer] = source_of(peer);
    workspace.fold_sources(call, target.bytes, call.out_at(target.offset), nullptr, streaming);
    return true;
  }
  // Each rank starts with a different peer, to spread the load.
  for (size_t i = 0, peer = me; i < workspace.ranks; ++i, peer = peer + 1 == workspace.ranks ? 0 : peer + 1) {
    if (!call.flows(static_cast<int>(peer), my_rank)) continue;
    const Part target = clip(call.part_from(static_cast<int>(peer)), from, piece);
    if (target.bytes == 0) continue;
    std::byte* const to = call.out_at(target.offset);
    const std::byte* const source = source_of(peer);
    if (source == nullptr) {
      if (!copy_unloadable(peer, to, target.bytes)) return false;
    } else if (source != to) {
      workspace.copy(to, source, target.bytes, streaming);
    }
  }
  return true;
}

}  // namespace

StagedExchange::StagedExchange(Workspace& workspace, const Call& call, size_t longest)
    : workspace_(workspace),
      call_(call),
      longest_(longest),
      piece_(std::min(longest, traits(call.kind).in.per_rank ? workspace.piece_per_peer : workspace.tuning.piece)),
      per_peer_(traits(call.kind).in.per_rank),
      inline_(piece_ * workspace.ranks <= workspace.rounds.inline_bytes()) {}

Step StagedExchange::step() {
  if (std::exchange(started_, true)) {
    if (longest_ != 0) take(staged_ - piece_);
    if (staged_ >= longest_) return Step::finished;
  }
  if (longest_ != 0) stage(staged_);
  staged_ += piece_;
  return Step::post;
}

void StagedExchange::stage(size_t from) {
  Rounds& rounds = workspace_.rounds;
  const int my_rank = static_cast<int>(workspace_.me);
  const bool past_cache = traits(call_.kind).rooted && longest_ >= workspace_.tuning.one_way_streaming_from;
  for (size_t peer = 0; peer < workspace_.ranks; ++peer) {
    if (peer == workspace_.me || !call_.flows(my_rank, static_cast<int>(peer))) continue;
    const Part source = clip(call_.part_for(static_cast<int>(peer)), from, piece_);
    std::byte* const buffer = per_peer_ && !inline_ ? rounds.send_buffer_for(peer)
                                                    : rounds.send_buffer(piece_) + (per_peer_ ? peer * piece_ : 0);
    workspace_.copy(buffer, call_.in_at(source.offset), source.bytes, past_cache);
    if (!per_peer_) break;
  }
}

void StagedExchange::take(size_t from) {
  const Rounds& rounds = workspace_.rounds;
  take_pieces(
      workspace_, call_, from, piece_, streams(workspace_, call_, longest_),
      [&](size_t peer) {
        if (!per_peer_) return rounds.recv_buffer(peer, piece_);
        return inline_ ? rounds.recv_buffer(peer, piece_) + workspace_.me * piece_ : rounds.recv_buffer_from(peer);
      },
      [](size_t, void*, size_t) { return false; });
}

Step ZeroCopyExchange::step() {
  if (taken_ >= longest_) return Step::finished;
  const size_t from = std::exchange(taken_, taken_ + workspace_.tuning.zero_copy_piece);
  const PeerMemory::ReadGuard guard(workspace_.memory);
  const bool copied = take_pieces(
      workspace_, call_, from, workspace_.tuning.zero_copy_piece, streams(workspace_, call_, longest_),
      [&](size_t peer) {
        const std::byte* const part = workspace_.views[peer].loadable;
        return part != nullptr ? part + from : nullptr;
      },
      [&](size_t peer, void* to, size_t bytes) {
        return workspace_.memory.copy_through_kernel(peer, to, workspace_.views[peer].address + from, bytes);
      });
  workspace_.memory.confirm_reads();
  return copied ? Step::post : Step::refused;
}

}  // namespace anyccl::runtime::shm
