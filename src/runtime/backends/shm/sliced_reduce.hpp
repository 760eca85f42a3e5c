#pragma once

#include "runtime/backends/shm/rank_state.hpp"

namespace anyccl::runtime::shm {

// The algorithm for a large all-reduce or reduce. The buffer is cut into pieces, and each piece into one slice for each
// rank. Each piece goes through three phases: a rank stages the slices that its peers will reduce, reduces its own
// slice, and collects the peers' results. These are pipelined, so step k stages piece k, reduces piece k - 1 and
// collects piece k - 2, all in one round.
//
// With `zero_copy`, the inputs are read through the views in the RankState, and only the results are staged.
class SlicedReduce {
 public:
  SlicedReduce(RankState& state, const Call& call, bool zero_copy);
  StepResult step();

 private:
  Part slice(size_t piece, size_t member) const {
    return clip({0, call_.bytes()}, (piece * state_.ranks + member) * slice_bytes_, slice_bytes_);
  }
  void stage(size_t piece);
  void reduce(size_t piece);
  void collect(size_t piece);

  RankState& state_;
  const Call& call_;
  bool zero_copy_;
  bool wants_result_;
  bool streaming_;
  size_t slice_bytes_;
  size_t pieces_;
  size_t step_;
};

}  // namespace anyccl::runtime::shm
