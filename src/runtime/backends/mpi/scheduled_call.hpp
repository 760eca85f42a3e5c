#pragma once

#include "runtime/backends/mpi/fault_relay.hpp"
#include "runtime/backends/mpi/schedule.hpp"
#include "runtime/progress/host_backend.hpp"

namespace anyccl::runtime::mpi {

// Runs the stages of one call.
class ScheduledCall final : public Operation {
 public:
  ScheduledCall(HostBackend& local, const Network& network, FaultRelay& relay, Tag tag)
      : Operation(local.team()), local_(local), network_(network), relay_(relay), tag_(tag) {}

  // Keeps the signature at a fixed address, for the schedule to point to.
  const Signature& declare(const Call& call) { return signature_ = signature_of(call); }
  void start(std::vector<Stage> stages);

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

  void begin_stage();

  HostBackend& local_;
  const Network& network_;
  FaultRelay& relay_;
  Tag tag_;
  Signature signature_;
  std::vector<Stage> stages_;
  size_t stage_ = 0;
  Operation* running_ = nullptr;
  std::vector<Pending> pending_;
};

}  // namespace anyccl::runtime::mpi
