#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/align.hpp"
#include "runtime/backends/shm/peer_memory.hpp"
#include "runtime/backends/shm/rounds.hpp"
#include "runtime/reduce/reduce.hpp"
#include "runtime/threads/rank_threads.hpp"

namespace anyccl::runtime::shm {

// Returns the range of `part` that starts `from` bytes in and is at most `bytes` long.
inline Part clip(const Part& part, size_t from, size_t bytes) {
  return from >= part.bytes ? Part{} : Part{part.offset + from, std::min(bytes, part.bytes - from)};
}

// Returns the size of the fewest pieces of at most `most` bytes that cover `bytes`, if they are all about equal.
inline size_t even_piece(size_t bytes, size_t most) {
  if (bytes <= most) return bytes;
  return base::round_up(base::divide_up(bytes, base::divide_up(bytes, most)), kCacheLine);
}

// The operands of a fold, by member.
using Sources = std::array<const void*, kMaxMembers>;

// What the algorithms of one rank share. Everything is sized once, so that no call allocates memory.
struct RankState {
  RankState(NodeGroup& node_in, const Tuning& tuning_in, const ThreadPolicy& thread_policy)
      : node(node_in),
        ranks(node.size()),
        me(node.me()),
        tuning(tuning_in),
        kernels(chosen_kernels()),
        rounds(node),
        memory(node),
        threads(node, thread_policy),
        views(ranks) {}

  NodeGroup& node;
  const size_t ranks;
  const size_t me;
  Tuning tuning;  // Only a measurement changes it, between calls and on all ranks alike.
  const CpuKernels& kernels;
  Rounds rounds;
  PeerMemory memory;
  RankThreads threads;
  std::vector<PeerMemory::View> views;  // What each peer holds for this rank, during a zero-copy algorithm.
  size_t call_threads = 1;              // The number of threads that this rank uses for the current collective.
  size_t agreed_threads = 1;            // All ranks have the same value here. Collective says how they agree.

  // How much a rank stages in one round. Threads need larger pieces, because they meet after each.
  size_t piece(size_t factor = 1) const {
    return std::min(tuning.piece * agreed_threads * factor, largest_piece(ranks));
  }
  size_t piece_per_peer(size_t factor = 1) const { return base::round_down(piece(factor) / ranks, kCacheLine); }

  // Cuts `bytes` into a share for each of the call's threads, and has each thread call `work` on its share. The same
  // number of bytes always gives the same shares, so a thread that reads a range of a pair buffer is also the one that
  // writes to it next.
  template <class Work>
  void spread(size_t bytes, Work work) {
    spread_over(call_threads, bytes, work);
  }
  template <class Work>
  void spread_over(size_t thread_count, size_t bytes, Work work) {
    if (thread_count == 1) return work(Part{0, bytes});
    const size_t share = base::round_up(base::divide_up(bytes, thread_count), kLinePair);
    threads.run(thread_count, [work, bytes, share](size_t index) { work(clip({0, bytes}, index * share, share)); });
  }

  // Whether to write an output of this size past the cache. A reduction in place has just read the same lines.
  bool streams(const Call& call, size_t output_bytes) const {
    if (output_bytes < tuning.streaming_from || (traits(call.kind).reduces && call.in == call.out)) return false;
    return output_bytes / call_threads >= tuning.streaming_from;
  }

  void copy(void* to, const void* from, size_t bytes, bool streaming = false) const {
    if (streaming && bytes >= kCacheLine) return kernels.copy(to, from, bytes, true);
    if (bytes >= tuning.string_copy_from) return copy_string(to, from, bytes);
    // For larger sizes memcpy would use `rep movsb` by itself.
    if (bytes >= 1024) return kernels.copy(to, from, bytes, false);
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  Fold fold_of(const Call& call, const Sources& sources, size_t bytes, void* out) const {
    // Element sizes are powers of two. A shift is used because a division would show in the time of the smallest calls.
    const size_t count = bytes >> std::countr_zero(traits(call.dtype).bytes);
    return {.sources = sources.data(),
            .source_count = static_cast<int>(ranks),
            .count = count,
            .out = out,
            .divisor = call.divisor};
  }
};

// What an algorithm's step asks for next.
enum class StepResult { post, finished, refused };

}  // namespace anyccl::runtime::shm
