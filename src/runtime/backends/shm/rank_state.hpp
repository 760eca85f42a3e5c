#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/align.hpp"
#include "runtime/backends/shm/peer_memory.hpp"
#include "runtime/backends/shm/rounds.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::shm {

// What the algorithms of one rank share. Everything is sized once, so that no call allocates memory.
struct RankState {
  RankState(NodeGroup& node_in, const Tuning& tuning_in)
      : node(node_in),
        ranks(node.size()),
        me(node.me()),
        tuning(tuning_in),
        piece_per_peer(base::round_down(tuning.piece / ranks, kCacheLine)),
        kernels(chosen_kernels()),
        rounds(node),
        memory(node),
        views(ranks),
        sources(ranks) {}

  NodeGroup& node;
  const size_t ranks;
  const size_t me;
  const Tuning tuning;
  const size_t piece_per_peer;
  const CpuKernels& kernels;
  Rounds rounds;
  PeerMemory memory;
  std::vector<PeerMemory::View> views;  // What each peer holds for this rank, during a zero-copy algorithm.
  std::vector<const void*> sources;     // The operands of the next fold.

  // For larger sizes memcpy uses `rep movsb`. On AMD's Zen 3 that is up to ten times slower than our kernel when a
  // page-aligned buffer and one from malloc lie at their usual distance.
  void copy(void* to, const void* from, size_t bytes, bool streaming = false) const {
    if (bytes >= (streaming ? kCacheLine : 1024)) return kernels.copy(to, from, bytes, streaming);
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void fold_sources(const Call& call, size_t bytes, void* out, void* second_out, bool streaming) const {
    // Element sizes are powers of two. A shift is used because a division would show in the time of the smallest calls.
    const size_t count = bytes >> std::countr_zero(traits(call.dtype).bytes);
    fold(kernels, call.dtype, call.op,
         {sources.data(), static_cast<int>(ranks), count, out, second_out, streaming, call.divisor});
  }
};

// Returns the range of `part` that starts `from` bytes in and is at most `bytes` long.
inline Part clip(const Part& part, size_t from, size_t bytes) {
  return from >= part.bytes ? Part{} : Part{part.offset + from, std::min(bytes, part.bytes - from)};
}

// What an algorithm's step asks for next.
enum class StepResult { post, finished, refused };

}  // namespace anyccl::runtime::shm
