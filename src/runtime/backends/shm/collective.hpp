#pragma once

#include <variant>

#include "runtime/backends/shm/exchange.hpp"
#include "runtime/backends/shm/sliced_reduce.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime::shm {

// Runs a collective: lets the ranks agree on an algorithm, and steps it once for each round.
//
// Only a buffer's owner knows whether peers can read it in place. In the first round a rank either offers its input
// or stages the first piece at once. So agreeing costs a round only when the ranks differ.
class Collective final : public Operation {
 public:
  explicit Collective(Workspace& workspace) : Operation(workspace.team), workspace_(workspace) {}

  void start(const Call& call, const Signature& signature);

  Progress advance() override;
  MemberSet missing() const override { return workspace_.rounds.missing(); }
  Doorbell* doorbell() const override { return &team().header().doorbell; }
  void abandon() noexcept override { workspace_.memory.recall(); }

 private:
  // What a rank says in a round.
  enum Flag : uint32_t {
    kOffers = 1,
    kDeclines = 2,
    kInPlace = 4,
    kRefused = 8,  // The kernel would not copy for it.
  };

  uint32_t make_offer(Locator& locator) const;
  void publish_parts();
  void read_parts();
  void agree();
  void begin_staged();
  void begin_direct();
  Step step();

  Workspace& workspace_;
  Call call_;
  Signature signature_;
  size_t longest_ = 0;  // The largest part between any two ranks.
  bool agreeing_ = false;
  bool kernel_copies_ = true;
  std::variant<std::monostate, StagedExchange, DirectExchange, SlicedReduce> algorithm_;
};

}  // namespace anyccl::runtime::shm
