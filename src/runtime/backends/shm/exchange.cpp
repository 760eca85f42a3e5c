#include "runtime/backends/shm/exchange.hpp"

namespace anyccl::runtime::shm {
namespace {

bool streams(const RankState& state, const Call& call, size_t longest) {
  return state.streams(call, longest * (traits(call.kind).out.per_rank ? state.ranks : 1));
}

size_t piece_for(const RankState& state, const Call& call, size_t longest) {
  if (longest <= kCacheLine) return longest;
  const CollectiveTraits& kind = traits(call.kind);
  // A call that streams keeps nothing but its pieces in the cache, and so has room for larger ones.
  const bool is_large = longest * state.ranks >= state.tuning.streaming_from;
  if (kind.in.per_rank) return even_piece(longest, state.piece_per_peer(is_large ? 2 : 1));
  // Where data flows one way between two ranks, each touches only half as much in a round.
  return even_piece(longest, state.piece(kind.rooted && state.ranks == 2 ? 2 : 1));
}

// Copies or reduces one piece of each part that this rank receives: the piece that begins `from` bytes into the part.
// `peer_piece` returns the address of a peer's piece, and `copy` is given the peer, the two addresses and the length.
template <class PeerPiece, class CopyPiece>
void take_pieces(const RankState& state, const Call& call, size_t from, size_t piece, bool streaming,
                 PeerPiece peer_piece, CopyPiece copy) {
  const size_t me = state.me;
  const int my_rank = static_cast<int>(me);
  if (!call.has_output(my_rank)) return;
  const auto source_of = [&](size_t peer) {
    return peer == me ? call.in_at(call.part_for(my_rank).offset + from) : peer_piece(peer);
  };

  if (traits(call.kind).reduces) {
    const Part target = clip({0, call.bytes()}, from, piece);
    if (target.bytes == 0) return;
    Sources sources;
    for (size_t peer = 0; peer < state.ranks; ++peer) sources[peer] = source_of(peer);
    Fold what = state.fold_of(call, sources, target.bytes, call.out_at(target.offset));
    what.streaming = streaming;
    return fold(state.kernels, call.dtype, call.op, what);
  }
  // Each rank starts with a different peer, to spread the load.
  for (size_t i = 0, peer = me; i < state.ranks; ++i, peer = peer + 1 == state.ranks ? 0 : peer + 1) {
    if (!call.flows(static_cast<int>(peer), my_rank)) continue;
    const Part target = clip(call.part_from(static_cast<int>(peer)), from, piece);
    if (target.bytes == 0) continue;
    const Copy addresses = {call.out_at(target.offset), source_of(peer)};
    if (addresses.from != addresses.to) copy(peer, addresses, target.bytes);
  }
}

}  // namespace

StagedExchange::StagedExchange(RankState& state, const Call& call, size_t longest)
    : state_(state),
      call_(call),
      longest_(longest),
      piece_(piece_for(state, call, longest)),
      per_peer_(traits(call.kind).in.per_rank),
      inline_(piece_ * state.ranks <= state.rounds.inline_bytes()) {}

StepResult StagedExchange::step() {
  const bool takes = std::exchange(started_, true);
  const bool stages = staged_ < longest_;
  if (longest_ == 0) return takes ? StepResult::finished : StepResult::post;
  const size_t from = std::exchange(staged_, staged_ + piece_);
  const bool has_input = stages && state_.ranks > 1 && call_.has_input(static_cast<int>(state_.me));
  std::byte* const shared = has_input ? claim_send_buffer() : nullptr;
  if (has_input || takes) {
    state_.spread(piece_, [=, this](Part share) {
      Staging next{from, share, shared, has_input};
      if (takes) take(from - piece_, next);
      stage(next);
    });
  }
  return stages ? StepResult::post : StepResult::finished;
}

// Returns null if each peer has a buffer of its own.
std::byte* StagedExchange::claim_send_buffer() const {
  if (!per_peer_ || inline_) return state_.rounds.send_buffer(piece_);
  state_.rounds.use_pair_buffers();
  return nullptr;
}

std::pair<Copy, size_t> StagedExchange::staging_copy(const Staging& staging, size_t peer) const {
  if (!staging.wanted || staging.done.contains(peer) || peer == state_.me || !call_.has_output(static_cast<int>(peer)))
    return {};
  const Part source =
      clip(call_.part_for(static_cast<int>(peer)), staging.from + staging.share.offset, staging.share.bytes);
  std::byte* const buffer = staging.shared == nullptr ? state_.rounds.send_buffer_for(peer)
                                                      : staging.shared + (per_peer_ ? peer * piece_ : 0);
  return {{buffer + staging.share.offset, call_.in_at(source.offset)}, source.bytes};
}

void StagedExchange::stage(const Staging& staging) const {
  const bool past_cache = traits(call_.kind).rooted && longest_ >= state_.tuning.one_way_streaming_from;
  for (size_t peer = 0; staging.wanted && peer < state_.ranks; ++peer) {
    const auto [copy, bytes] = staging_copy(staging, peer);
    if (bytes == 0) continue;
    state_.copy(copy.to, copy.from, bytes, past_cache);
    if (!per_peer_) break;
  }
}

// A core overlaps streaming stores with loads only within one loop. So a copy that streams also makes the one that
// stages the next piece for the same peer.
void StagedExchange::take(size_t from, Staging& next) const {
  const Rounds& rounds = state_.rounds;
  const Part share = next.share;
  const bool streaming = streams(state_, call_, longest_);
  take_pieces(
      state_, call_, from + share.offset, share.bytes, streaming,
      [&](size_t peer) {
        if (per_peer_ && !inline_) return rounds.recv_buffer_from(peer) + share.offset;
        return rounds.recv_buffer(peer, piece_) + (per_peer_ ? state_.me * piece_ : 0) + share.offset;
      },
      [&](size_t peer, Copy copy, size_t bytes) {
        if (streaming && bytes >= kCacheLine && (per_peer_ || state_.ranks == 2)) {
          if (const auto [other, other_bytes] = staging_copy(next, peer); other_bytes == bytes) {
            next.done.add(peer);
            return state_.kernels.copy_two(copy, other, bytes);
          }
        }
        state_.copy(copy.to, copy.from, bytes, streaming);
      });
}

StepResult ZeroCopyExchange::step() {
  if (taken_ >= longest_) return StepResult::finished;
  const size_t piece = std::min(state_.tuning.zero_copy_piece, longest_ - taken_);
  const size_t start = std::exchange(taken_, taken_ + piece);
  const PeerMemory::ReadGuard guard(state_.memory);
  std::atomic<bool> refused = false;
  const bool streaming = streams(state_, call_, longest_);
  state_.spread(piece, [&](Part share) {
    const size_t from = start + share.offset;
    take_pieces(
        state_, call_, from, share.bytes, streaming,
        [&](size_t peer) {
          const std::byte* const part = state_.views[peer].loadable;
          return part != nullptr ? part + from : nullptr;
        },
        [&](size_t peer, Copy copy, size_t bytes) {
          if (copy.from != nullptr) return state_.copy(copy.to, copy.from, bytes, streaming);
          if (!PeerMemory::copy_through_kernel(state_.views[peer], from, copy.to, bytes)) refused = true;
        });
  });
  state_.memory.confirm_reads();
  return refused ? StepResult::refused : StepResult::post;
}

}  // namespace anyccl::runtime::shm
