// Collectives in which each rank gets the parts meant for it and copies or reduces them: all that only move data,
// reduce-scatter, and small reductions.
#pragma once

#include "runtime/backends/shm/workspace.hpp"

namespace anyccl::runtime::shm {

// Through the outboxes. Step k takes in piece k-1 and stages piece k, so both copies of a piece stay in cache and the
// senders' copying overlaps the receivers'.
class StagedExchange {
 public:
  // `longest` is the largest part between any two ranks.
  StagedExchange(Workspace& workspace, const Call& call, size_t longest);
  Step step();

 private:
  void stage(size_t from);
  void take(size_t from);

  Workspace& workspace_;
  const Call& call_;
  size_t longest_;
  size_t piece_;
  bool personal_;  // Each peer gets a piece of its own.
  bool inlined_;   // Those pieces together fit beside the flag.
  size_t staged_ = 0;
  bool started_ = false;
};

// Straight from the peers' buffers, through the workspace's views. The last round tells them that reading is over.
class DirectExchange {
 public:
  DirectExchange(Workspace& workspace, const Call& call, size_t longest)
      : workspace_(workspace), call_(call), longest_(longest) {}
  Step step();

 private:
  Workspace& workspace_;
  const Call& call_;
  size_t longest_;
  size_t taken_ = 0;
};

}  // namespace anyccl::runtime::shm
