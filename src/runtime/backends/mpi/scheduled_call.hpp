#pragma once

#include "runtime/backend/host_backend.hpp"
#include "runtime/backends/mpi/fault_relay.hpp"
#include "runtime/backends/mpi/schedule.hpp"

namespace anyccl::runtime::mpi {

// Runs the tasks of one call in order.
class ScheduledCall final : public Operation {
 public:
  ScheduledCall(HostBackend& local, const Network& network, FaultRelay& relay, Tag tag)
      : Operation(local.node()), local_(local), network_(network), relay_(relay), tag_(tag) {}

  // Keeps the signature at a fixed address, where the schedule can point to it. Call this before start().
  const Signature& keep_signature(const Signature& signature) { return signature_ = signature; }
  void start(std::vector<Task> tasks);

  Progress advance() override;
  MemberSet missing() const override { return running_ != nullptr ? running_->missing() : MemberSet{}; }
  std::vector<int> missing_elsewhere() const override;
  Doorbell* doorbell() const override {
    return running_ != nullptr && pending_.empty() ? running_->doorbell() : nullptr;
  }
  WaitStyle wait_style() const override;
  void abandon() noexcept override;

 private:
  struct Pending {
    Handle request;
    int peer;
  };

  void begin_task();

  HostBackend& local_;
  const Network& network_;
  FaultRelay& relay_;
  Tag tag_;
  Signature signature_;
  std::vector<Task> tasks_;
  size_t task_ = 0;
  Operation* running_ = nullptr;
  std::vector<Pending> pending_;
};

}  // namespace anyccl::runtime::mpi
