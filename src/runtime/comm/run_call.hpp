// Puts the user's calls on record and runs them. Set-up calls go through setup_call.hpp, and a mailbox records its own.
#pragma once

#include <span>

#include "runtime/backend/host_backend.hpp"
#include "runtime/backend/queued_backend.hpp"

namespace anyccl::runtime {

// A call that has passed all checks, and the back end that will run it. Exactly one of the two pointers is set.
struct RoutedCall {
  HostBackend* host;
  QueuedBackend* queued;
  Call call;

  Backend& backend() const { return host != nullptr ? static_cast<Backend&>(*host) : *queued; }
  NodeGroup& node() const { return backend().node(); }
};

// Puts a call on record, and throws if it must not be launched. The GPU must be current.
Tracker::TrackedCall before_queueing(QueuedBackend& backend, const Call& call, Path path);

// Returns when the call has finished.
void run_call(HostBackend& backend, const Call& call);
// Returns when the call is queued.
void run_call(QueuedBackend& backend, const Call& call);

// Runs the calls of a group so that none waits for another. They are in the order in which they were made.
void run_group(std::span<const RoutedCall> calls);

}  // namespace anyccl::runtime
