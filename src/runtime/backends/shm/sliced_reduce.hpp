#pragma once

#include "runtime/backends/shm/rank_state.hpp"

namespace anyccl::runtime::shm {

// The algorithm for a large all-reduce or reduce. The buffer is cut into pieces, and each piece into one slice for each
// rank. Each piece goes through three phases: a rank stages the slices that its peers will reduce, reduces its own
// slice, and collects the peers' results. These are pipelined, so step k stages piece k, reduces piece k - 1 and
// collects piece k - 2, all in one round. Each of the rank's threads does all three for its share of the slices.
//
// With `zero_copy`, the inputs are read through the views in the RankState, and only the results are staged.
class SlicedReduce {
 public:
  SlicedReduce(RankState& state, const Call& call, bool zero_copy);
  StepResult step();

 private:
  // Returns where a thread's share of a member's slice lies in the call's buffers.
  Part slice(size_t piece, size_t member, Part share) const {
    return clip({0, call_.bytes()}, (piece * state_.ranks + member) * slice_bytes_ + share.offset, share.bytes);
  }
  void stage(size_t piece, Part share) const;
  void reduce(size_t piece, Part share, std::byte* for_peers, bool also_collects) const;
  void collect(size_t piece, Part share) const;
  Copy result_of(size_t peer, size_t piece, Part share) const;

  RankState& state_;
  const Call& call_;
  bool zero_copy_;
  bool wants_result_;
  bool streaming_;
  size_t slice_bytes_;
  size_t results_offset_;  // Two ranks have one buffer for both a staged slice and a result.
  size_t pieces_;
  size_t step_;
};

}  // namespace anyccl::runtime::shm
