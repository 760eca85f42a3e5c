#pragma once

#include "runtime/backends/shm/rank_state.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime::shm {

// An all-reduce that is too small for any algorithm but a staged exchange of one piece. Each rank posts its input, and
// then reduces all the inputs. Such a call lasts little longer than a few cache lines take to cross between cores, so
// Collective's choice of an algorithm would be a good part of its time.
class SmallAllReduce final : public Operation {
 public:
  explicit SmallAllReduce(RankState& state) : Operation(state.node), state_(state) {}

  bool takes(const Call& call) const {
    const Tuning& tuning = state_.tuning;
    return call.kind == ANYCCL_ALL_REDUCE && call.count != 0 && call.bytes() <= tuning.piece &&
           call.bytes() < std::min(tuning.zero_copy_from, tuning.threads_from) && !slices(tuning, call, state_.ranks);
  }

  void start(const Call& call, const Signature& signature) {
    Rounds& rounds = state_.rounds;
    const size_t bytes = call.bytes();
    rounds.begin_call(signature);
    if (state_.ranks > 1) state_.copy(rounds.send_buffer(bytes), call.in, bytes);
    rounds.post(0);
    rounds.publish_signature(signature);
    node().publish_cpu();
    bytes_ = bytes;
    sources_[state_.me] = call.in;
    dtype_ = call.dtype;
    op_ = call.op;
    fold_ = state_.fold_of(call, sources_, bytes, call.out);
  }

  Progress advance() override {
    const bool arrivals = state_.rounds.poll();
    if (!state_.rounds.complete()) return arrivals ? Progress::some : Progress::none;
    for (size_t member = 0; member < state_.ranks; ++member) {
      if (member != state_.me) sources_[member] = state_.rounds.recv_buffer(member, bytes_);
    }
    fold(state_.kernels, dtype_, op_, fold_);
    return Progress::done;
  }

  MemberSet missing() const override { return state_.rounds.missing(); }
  MemberSet required() const override { return state_.rounds.required(); }
  Doorbell* doorbell() const override { return &node().header().doorbell; }

 private:
  RankState& state_;
  size_t bytes_ = 0;
  anyccl_dtype dtype_ = ANYCCL_U8;
  anyccl_op op_ = ANYCCL_SUM;
  Fold fold_{};
  Sources sources_{};
};

}  // namespace anyccl::runtime::shm
