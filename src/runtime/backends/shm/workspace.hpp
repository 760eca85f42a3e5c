#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/align.hpp"
#include "runtime/backends/shm/peer_memory.hpp"
#include "runtime/backends/shm/rounds.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::shm {

// What the algorithms of one rank share. Sized once, so that no call allocates.
struct Workspace {
  Workspace(Team& team_in, const Tuning& tuning_in)
      : team(team_in),
        ranks(team.size()),
        me(team.me()),
        tuning(tuning_in),
        piece_per_peer(base::round_down(tuning.piece / ranks, kCacheLine)),
        kernels(chosen_kernels()),
        rounds(team),
        memory(team),
        views(ranks),
        sources(ranks) {}

  Team& team;
  const size_t ranks;
  const size_t me;
  const Tuning tuning;
  const size_t piece_per_peer;
  const Kernels& kernels;
  Rounds rounds;
  PeerMemory memory;
  std::vector<PeerMemory::View> views;  // Of what each peer holds for this rank, in a direct algorithm.
  std::vector<const void*> sources;     // Of the next fold.

  // memcpy takes larger sizes to `rep movsb`, which on AMD's Zen 3 is up to ten times slower at the distances between
  // a page-aligned box and a buffer from malloc.
  void copy(void* to, const void* from, size_t bytes, bool streaming = false) const {
    if (bytes >= (streaming ? kCacheLine : 1024)) return kernels.copy(to, from, bytes, streaming);
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void fold_sources(const Call& call, size_t bytes, void* out, void* second_out, bool streaming) const {
    // Element sizes are powers of two, and a division would show in the smallest calls.
    const size_t count = bytes >> std::countr_zero(traits(call.dtype).bytes);
    fold(kernels, call.dtype, call.op,
         {sources.data(), static_cast<int>(ranks), count, out, second_out, streaming, call.divisor});
  }
};

// The stretch of `part` that starts `from` bytes in and is at most `bytes` long.
inline Part clip(const Part& part, size_t from, size_t bytes) {
  return from >= part.bytes ? Part{} : Part{part.offset + from, std::min(bytes, part.bytes - from)};
}

// What an algorithm's step asks for next.
enum class Step { post, finished, refused };

}  // namespace anyccl::runtime::shm
