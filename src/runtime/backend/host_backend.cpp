#include "runtime/backend/host_backend.hpp"

#include <algorithm>
#include <tuple>

#include "base/reused.hpp"

namespace anyccl::runtime {
namespace {

// Calls with the same key must run one after another: a back end's collectives, its sends to one peer, or its receives
// from one peer.
auto sequence_key(const HostCall& entry) {
  const Call& call = *entry.call;
  return std::tuple(entry.backend, is_point_to_point(call.kind) ? call.kind : ANYCCL_BARRIER, call.peer);
}

// Runs calls in order, as one operation.
class CallSequence final : public Operation {
 public:
  explicit CallSequence(std::span<const HostCall> calls) : Operation(calls[0].backend->node()), waiting_(calls) {}

  Progress advance() override {
    if (running_ == nullptr) {
      const auto [backend, call] = waiting_[0];
      running_ = &backend->start(*call, signature_of(*call));
      waiting_ = waiting_.subspan(1);
    }
    const Progress progress = running_->advance();
    if (progress != Progress::done || waiting_.empty()) return progress;
    running_ = nullptr;
    return Progress::some;
  }

  MemberSet missing() const override { return running_->missing(); }
  MemberSet required() const override { return running_->required(); }
  std::vector<int> missing_elsewhere() const override { return running_->missing_elsewhere(); }
  WaitStyle wait_style() const override { return running_->wait_style(); }
  Doorbell* doorbell() const override { return running_->doorbell(); }
  void abandon() noexcept override {
    if (running_ != nullptr) running_->abandon();
  }

 private:
  std::span<const HostCall> waiting_;
  Operation* running_ = nullptr;
};

struct RunningSequences {
  std::vector<CallSequence> sequences;
  std::vector<Operation*> operations;
};

}  // namespace

void run_concurrently(std::span<HostCall> calls) {
  // The calls' addresses keep each sequence in order. A stable sort would do that too, but it allocates.
  std::ranges::sort(calls, {}, [](const HostCall& entry) { return std::pair(sequence_key(entry), entry.call); });

  const base::Reused<RunningSequences> running;
  auto& [sequences, operations] = *running;
  sequences.clear();
  operations.clear();
  for (size_t first = 0, last = 0; first < calls.size(); first = last) {
    while (last < calls.size() && sequence_key(calls[last]) == sequence_key(calls[first])) ++last;
    sequences.emplace_back(calls.subspan(first, last - first));
  }
  for (CallSequence& sequence : sequences) operations.push_back(&sequence);
  run_to_completion(operations);
}

}  // namespace anyccl::runtime
