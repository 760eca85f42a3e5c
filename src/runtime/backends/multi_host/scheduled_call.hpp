#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/backend/host_backend.hpp"
#include "runtime/backends/multi_host/fault_relay.hpp"
#include "runtime/backends/multi_host/schedule.hpp"

namespace anyccl::runtime::multi_host {

// Runs the tasks of one call in order.
class ScheduledCall final : public Operation {
 public:
  // `tag` is that of the messages in the caller's memory. `scratch` is null if the schedules use none.
  ScheduledCall(HostBackend& local, Transport& transport, FaultRelay& relay, Tag tag, std::shared_ptr<Scratch> scratch)
      : Operation(local.node()),
        local_(local),
        transport_(transport),
        relay_(relay),
        tag_(tag),
        scratch_(std::move(scratch)) {}

  void start(std::vector<Task> tasks, const Signature& signature);

  Progress advance() override;
  MemberSet missing() const override { return running_ != nullptr ? running_->missing() : MemberSet{}; }
  MemberSet required() const override;
  std::vector<int> missing_elsewhere() const override;
  Doorbell* doorbell() const override {
    return running_ != nullptr && pending_.empty() ? running_->doorbell() : nullptr;
  }
  WaitStyle wait_style() const override;
  void abandon() noexcept override;

 private:
  void begin_task();

  HostBackend& local_;
  Transport& transport_;
  FaultRelay& relay_;
  Tag tag_;
  std::shared_ptr<Scratch> scratch_;
  Signature signature_;
  std::vector<Task> tasks_;
  size_t task_ = 0;
  Operation* running_ = nullptr;
  std::vector<Request> pending_;
  bool reads_callers_memory_elsewhere_ = false;
};

}  // namespace anyccl::runtime::multi_host
