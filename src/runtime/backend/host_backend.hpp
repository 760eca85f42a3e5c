#pragma once

#include "runtime/backend/backend.hpp"
#include "runtime/progress/operation.hpp"

namespace anyccl::runtime {

// A back end that turns each call into an operation, which the calling thread then runs to its end.
class HostBackend : public Backend {
 public:
  using Backend::Backend;

  // Begins a call without waiting for any peer. The ranks compare `signature`, which is that of the user's call even if
  // `call` is only a step of it. The operation belongs to the back end, and keeps copies of both arguments.
  //
  // One collective may be under way at a time, and also one send to each peer and one receive from each peer.
  virtual Operation& start(const Call& call, const Signature& signature) = 0;

  // Tells the ranks on other hosts of a fault that was raised outside any operation. Any thread may call it.
  virtual void relay_fault() {}
  // Raises a fault that has come from another host, if one has. Any thread may call it.
  virtual void listen_for_fault() {}

  Device& device() const final { return host_device(); }
  void run_step(const Call& step, const Signature& whole) final { run_to_completion(start(step, whole)); }
  void wait(void* /*stream*/) final { node().throw_if_faulted(); }
};

struct HostCall {
  HostBackend* backend;
  const Call* call;
};

// Runs the calls to their end on this thread, so that none waits for another except where the back end must keep their
// order. The Calls lie in one array, in the order in which they were made. This reorders `calls`.
void run_concurrently(std::span<HostCall> calls);

}  // namespace anyccl::runtime
