#pragma once

#include "runtime/backends/shm/workspace.hpp"

namespace anyccl::runtime::shm {

// Large all-reduce and reduce. The buffer is cut into pieces, and each piece into one slice for each rank. A rank
// reduces its slice, and then collects the others' results. The stages of successive pieces share a round: a
// rank posts the peers' slices of one piece together with its result for the piece before.
//
// When `direct`, inputs are read through the workspace's views and only results are staged.
class SlicedReduce {
 public:
  SlicedReduce(Workspace& workspace, const Call& call, bool direct);
  Step step();

 private:
  Part slice(size_t piece, size_t member) const {
    return clip({0, call_.bytes()}, (piece * workspace_.ranks + member) * slice_bytes_, slice_bytes_);
  }
  void stage(size_t piece);
  void reduce(size_t piece);
  void collect(size_t piece);

  Workspace& workspace_;
  const Call& call_;
  bool direct_;
  bool wants_result_;
  bool streaming_;
  size_t slice_bytes_;
  size_t pieces_;
  size_t step_;
};

}  // namespace anyccl::runtime::shm
