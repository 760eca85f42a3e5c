#include "runtime/comm/setup_call.hpp"

namespace anyccl::runtime {

SetupCall::SetupCall(Backend& backend, const Signature& signature)
    : node_(backend.node()),
      queued_(dynamic_cast<QueuedBackend*>(&backend)),
      host_(dynamic_cast<HostBackend*>(&backend)),
      signature_(signature),
      number_(node_.calls().queued() + 1) {
  node_.throw_if_faulted();
  CallRecord& calls = node_.calls();
  if (queued_ != nullptr) {
    queued_->queue()->record_setup_call(signature_);
  } else {
    calls.add_collective(signature_);
  }
  if (calls.finished() + 1 == number_) calls.mark_started(number_);
}

// A set-up call that fails without a fault has ended too, and the communicator goes on.
SetupCall::~SetupCall() {
  if (node_.faulted()) {
    if (host_ != nullptr) host_->relay_fault();
    return;
  }
  if (queued_ != nullptr) {
    queued_->queue()->tracker().after_host_work(number_);
  } else {
    node_.calls().mark_finished(number_);
  }
}

}  // namespace anyccl::runtime
