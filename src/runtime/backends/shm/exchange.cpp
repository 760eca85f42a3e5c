#include "runtime/backends/shm/exchange.hpp"

namespace anyccl::runtime::shm {
namespace {

bool streams(const RankState& state, const Call& call, size_t longest) {
  return longest * (traits(call.kind).out.per_rank ? state.ranks : 1) >= state.tuning.streaming_from;
}

// Copies or reduces one piece of each part that this rank receives: the piece that begins `from` bytes into the part.
// `peer_piece` returns the address of a peer's piece, or null if `copy_unloadable` has to fetch it. This returns false
// if that has failed.
template <class PeerPiece, class CopyUnloadable>
bool take_pieces(RankState& state, const Call& call, size_t from, size_t piece, bool streaming, PeerPiece peer_piece,
                 CopyUnloadable copy_unloadable) {
  const size_t me = state.me;
  const int my_rank = static_cast<int>(me);
  if (!call.has_output(my_rank)) return true;
  const auto source_of = [&](size_t peer) {
    return peer == me ? call.in_at(call.part_for(my_rank).offset + from) : peer_piece(peer);
  };

  if (traits(call.kind).reduces) {
    const Part target = clip({0, call.bytes()}, from, piece);
    if (target.bytes == 0) return true;
    for (size_t peer = 0; peer < state.ranks; ++peer) state.sources[peer] = source_of(peer);
    state.fold_sources(call, target.bytes, call.out_at(target.offset), nullptr, streaming);
    return true;
  }
  // Each rank starts with a different peer, to spread the load.
  for (size_t i = 0, peer = me; i < state.ranks; ++i, peer = peer + 1 == state.ranks ? 0 : peer + 1) {
    if (!call.flows(static_cast<int>(peer), my_rank)) continue;
    const Part target = clip(call.part_from(static_cast<int>(peer)), from, piece);
    if (target.bytes == 0) continue;
    std::byte* const to = call.out_at(target.offset);
    const std::byte* const source = source_of(peer);
    if (source == nullptr) {
      if (!copy_unloadable(peer, to, target.bytes)) return false;
    } else if (source != to) {
      state.copy(to, source, target.bytes, streaming);
    }
  }
  return true;
}

}  // namespace

StagedExchange::StagedExchange(RankState& state, const Call& call, size_t longest)
    : state_(state),
      call_(call),
      longest_(longest),
      piece_(std::min(longest, traits(call.kind).in.per_rank ? state.piece_per_peer : state.tuning.piece)),
      per_peer_(traits(call.kind).in.per_rank),
      inline_(piece_ * state.ranks <= state.rounds.inline_bytes()) {}

StepResult StagedExchange::step() {
  if (std::exchange(started_, true)) {
    if (longest_ != 0) take(staged_ - piece_);
    if (staged_ >= longest_) return StepResult::finished;
  }
  if (longest_ != 0) stage(staged_);
  staged_ += piece_;
  return StepResult::post;
}

void StagedExchange::stage(size_t from) {
  Rounds& rounds = state_.rounds;
  const int my_rank = static_cast<int>(state_.me);
  const bool past_cache = traits(call_.kind).rooted && longest_ >= state_.tuning.one_way_streaming_from;
  for (size_t peer = 0; peer < state_.ranks; ++peer) {
    if (peer == state_.me || !call_.flows(my_rank, static_cast<int>(peer))) continue;
    const Part source = clip(call_.part_for(static_cast<int>(peer)), from, piece_);
    std::byte* const buffer = per_peer_ && !inline_ ? rounds.send_buffer_for(peer)
                                                    : rounds.send_buffer(piece_) + (per_peer_ ? peer * piece_ : 0);
    state_.copy(buffer, call_.in_at(source.offset), source.bytes, past_cache);
    if (!per_peer_) break;
  }
}

void StagedExchange::take(size_t from) {
  const Rounds& rounds = state_.rounds;
  take_pieces(
      state_, call_, from, piece_, streams(state_, call_, longest_),
      [&](size_t peer) {
        if (!per_peer_) return rounds.recv_buffer(peer, piece_);
        return inline_ ? rounds.recv_buffer(peer, piece_) + state_.me * piece_ : rounds.recv_buffer_from(peer);
      },
      [](size_t, void*, size_t) { return false; });
}

StepResult ZeroCopyExchange::step() {
  if (taken_ >= longest_) return StepResult::finished;
  const size_t from = std::exchange(taken_, taken_ + state_.tuning.zero_copy_piece);
  const PeerMemory::ReadGuard guard(state_.memory);
  const bool copied = take_pieces(
      state_, call_, from, state_.tuning.zero_copy_piece, streams(state_, call_, longest_),
      [&](size_t peer) {
        const std::byte* const part = state_.views[peer].loadable;
        return part != nullptr ? part + from : nullptr;
      },
      [&](size_t peer, void* to, size_t bytes) {
        return state_.memory.copy_through_kernel(peer, to, state_.views[peer].address + from, bytes);
      });
  state_.memory.confirm_reads();
  return copied ? StepResult::post : StepResult::refused;
}

}  // namespace anyccl::runtime::shm
