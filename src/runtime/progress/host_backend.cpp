#include "runtime/progress/host_backend.hpp"

#include <algorithm>
#include <tuple>

namespace anyccl::runtime {
namespace {

// Calls with the same key must run one after another.
auto lane_key(const GroupedCall* entry) {
  const bool transfer = is_transfer(entry->call.kind);
  return std::tuple(entry->backend, transfer ? entry->call.kind : ANYCCL_BARRIER, transfer ? entry->call.root : 0);
}

// Runs calls in order, as one operation.
class Lane final : public Operation {
 public:
  explicit Lane(std::span<const GroupedCall*> calls) : Operation(calls[0]->backend->team()), waiting_(calls) {}

  Progress advance() override {
    if (running_ == nullptr) {
      running_ = &static_cast<HostBackend*>(waiting_[0]->backend)->start(waiting_[0]->call);
      waiting_ = waiting_.subspan(1);
    }
    const Progress progress = running_->advance();
    if (progress != Progress::done || waiting_.empty()) return progress;
    running_ = nullptr;
    return Progress::some;
  }

  MemberSet missing() const override { return running_->missing(); }
  MemberSet vital() const override { return running_->vital(); }
  std::vector<int> missing_elsewhere() const override { return running_->missing_elsewhere(); }
  WaitStyle wait_style() const override { return running_->wait_style(); }
  Doorbell* doorbell() const override { return running_->doorbell(); }
  void abandon() noexcept override {
    if (running_ != nullptr) running_->abandon();
  }

 private:
  std::span<const GroupedCall*> waiting_;
  Operation* running_ = nullptr;
};

class HostGroupRunner final : public GroupRunner {
 public:
  Order order() const override { return Order::blocking; }

  void run(std::span<const GroupedCall*> calls) override {
    for (const GroupedCall* entry : calls) {
      const Team& team = entry->backend->team();
      team.calls().mark_started(team.record(entry->call).number);
    }
    std::ranges::sort(calls, {}, [](const GroupedCall* entry) { return std::pair(lane_key(entry), entry); });

    // Kept between groups, so that a steady stream of them allocates nothing.
    thread_local std::vector<Lane> lanes;
    thread_local std::vector<Operation*> operations;
    lanes.clear();
    operations.clear();
    for (size_t first = 0, last = 0; first < calls.size(); first = last) {
      while (last < calls.size() && lane_key(calls[last]) == lane_key(calls[first])) ++last;
      lanes.emplace_back(calls.subspan(first, last - first));
    }
    for (Lane& lane : lanes) operations.push_back(&lane);
    drive(operations);
    for (const Lane& lane : lanes) lane.team().calls().mark_finished(lane.team().calls().queued());
  }
};

}  // namespace

void HostBackend::run(const Call& call) {
  CallRecord& calls = team().calls();
  Operation& operation = start(call);
  // Recorded while the first message is on its way.
  const uint64_t number = team().record(call).number;
  calls.mark_started(number);
  drive(operation);
  calls.mark_finished(number);
}

GroupRunner& HostBackend::group_runner() {
  static auto* const runner = new HostGroupRunner;
  return *runner;
}

}  // namespace anyccl::runtime
