#pragma once

#include <variant>

#include "runtime/backends/shm/exchange.hpp"
#include "runtime/backends/shm/sliced_reduce.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime::shm {

// Runs a collective. It lets the ranks agree on an algorithm, and then runs one step of that for each round.
//
// Only a buffer's owner knows whether its peers can read it in place. So in the first round each rank either offers its
// input, or stages the first piece at once. If all offer, they use a zero-copy algorithm. If none does, the staged
// algorithm is already under way. Agreeing thus costs an extra round only when the ranks differ.
//
// Ranks may have different numbers of threads, but must use the same pieces. So in the first round of a large call each
// says how many it has, and the largest number sets the size of the pieces from the next algorithm on.
class Collective final : public Operation {
 public:
  explicit Collective(RankState& state) : Operation(state.node), state_(state) {}

  void start(const Call& call, const Signature& signature);

  Progress advance() override;
  MemberSet missing() const override { return state_.rounds.missing(); }
  MemberSet required() const override { return state_.rounds.required(); }
  Doorbell* doorbell() const override { return &node().header().doorbell; }
  void abandon() noexcept override {
    state_.memory.wait_for_readers();
    drop_views();
  }

 private:
  // A rank posts these flags with a round.
  enum Flag : uint32_t {
    kOffers = 1,    // The peers may read this rank's input in place.
    kDeclines = 2,  // They may not, so all ranks must stage.
    kInPlace = 4,   // The offered input is also the output.
    kRefused = 8,   // The kernel has refused to copy from a peer for this rank.
  };

  // The bits from here up give the threads of a large call: 1 for one thread, 11 for two or three, 111 for four to
  // seven, and so on. The bitwise or of all ranks' flags thus gives the largest number.
  static constexpr uint32_t kThreadsShift = 8;
  static constexpr uint32_t kThreadsMask = 0xff;

  // These two fill the send buffer for the first round, and return the flags to post with it.
  uint32_t offer_or_stage();
  uint32_t publish_parts();

  uint32_t choose_threads();
  uint32_t make_offer(BufferLocation& location) const;
  void read_parts();
  void choose_algorithm();
  void begin_staged();
  void begin_zero_copy();
  StepResult step();
  void drop_views();

  RankState& state_;
  Call call_;
  size_t longest_ = 0;  // The largest part between any two ranks.
  bool first_round_ = false;
  bool has_views_ = false;
  bool kernel_copies_ = true;
  std::variant<std::monostate, StagedExchange, ZeroCopyExchange, SlicedReduce> algorithm_;
};

}  // namespace anyccl::runtime::shm
