#pragma once

#include "runtime/backend/host_backend.hpp"
#include "runtime/backend/queued_backend.hpp"

namespace anyccl::runtime {

// Keeps a set-up call, such as a split or the creation of a heap, on record for a scope. It counts as one collective,
// however many steps it runs on the back end, so messages and `anyccl status` name the call that the user made.
class SetupCall {
 public:
  SetupCall(Backend& backend, const Signature& signature);
  SetupCall(const SetupCall&) = delete;
  SetupCall& operator=(const SetupCall&) = delete;
  ~SetupCall();

  const Signature& signature() const { return signature_; }

 private:
  NodeGroup& node_;
  QueuedBackend* queued_;  // This is null for a host back end.
  HostBackend* host_;
  Signature signature_;
  uint64_t number_;
};

}  // namespace anyccl::runtime
