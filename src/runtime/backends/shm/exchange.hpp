// The algorithms in which each rank takes the parts that are meant for it, and copies or reduces them. They serve all
// collectives that only move data, as well as reduce-scatter and small reductions.
#pragma once

#include "runtime/backends/shm/rank_state.hpp"

namespace anyccl::runtime::shm {

// The data goes through the send buffers of the rounds. Step k takes in piece k - 1 and stages piece k. So both copies
// of a piece happen while it is in the cache, and the senders' copying overlaps the receivers'.
class StagedExchange {
 public:
  // `longest` is the largest part between any two ranks.
  StagedExchange(RankState& state, const Call& call, size_t longest);
  StepResult step();

 private:
  // What one thread has to stage in this step.
  struct Staging {
    size_t from;
    Part share;
    std::byte* shared;  // The buffer for all peers, or null if each has its own.
    bool wanted;
    MemberSet done{};
  };

  std::byte* claim_send_buffer() const;
  // Returns the copy that is still to be made for the peer, and its length. That is 0 if there is none.
  std::pair<Copy, size_t> staging_copy(const Staging& staging, size_t peer) const;
  void stage(const Staging& staging) const;
  void take(size_t from, Staging& next) const;

  RankState& state_;
  const Call& call_;
  size_t longest_;
  size_t piece_;
  bool per_peer_;  // Each peer gets a piece of its own.
  bool inline_;    // All those pieces together fit beside the flag.
  size_t staged_ = 0;
  bool started_ = false;
};

// The data comes straight from the peers' own buffers, through the views in the RankState. The last round tells the
// peers that nobody reads their buffers any more.
class ZeroCopyExchange {
 public:
  ZeroCopyExchange(RankState& state, const Call& call, size_t longest)
      : state_(state), call_(call), longest_(longest) {}
  StepResult step();

 private:
  RankState& state_;
  const Call& call_;
  size_t longest_;
  size_t taken_ = 0;
};

}  // namespace anyccl::runtime::shm
