#pragma once

#include <span>

#include "anyccl/intercept.h"
#include "runtime/backend/backend.hpp"
#include "runtime/core/checks.hpp"
#include "runtime/monitor/queue_watch.hpp"

namespace anyccl::runtime {

class QueuedBackend;

// Queues those calls of a group that must be queued together, because each may wait for a peer.
class GroupLauncher {
 public:
  struct Entry {
    QueuedBackend* backend;
    const Call* call;
  };

  // `steps` are collectives that take several calls of the library, and so cannot be in one group of the library's.
  enum class Kind { steps, own_messages, library };

  virtual ~GroupLauncher() = default;
  // There is one launcher of each kind.
  virtual Kind kind() const = 0;
  // The entries are in the order in which the calls were made, and their back ends all have this launcher.
  virtual void launch(std::span<const Entry> entries) = 0;
};

// A back end that queues calls on streams. Two of them on one node group share their QueueWatch.
class QueuedBackend : public Backend {
 public:
  // `gpu` is null for a library that works on host memory.
  QueuedBackend(std::shared_ptr<NodeGroup> node, Gpu* gpu, std::shared_ptr<QueueWatch> queue)
      : Backend(std::move(node)), gpu_(gpu), queue_(std::move(queue)) {}

  Gpu* gpu() const { return gpu_; }
  const std::shared_ptr<QueueWatch>& queue() const { return queue_; }
  // The GPU must be current.
  bool is_capturing(void* stream) const { return gpu_ != nullptr && gpu_->is_capturing(stream); }

  // A call goes through these four in order. The last two run with the GPU current.
  //
  // Returns the back end that will run the call, which is this one unless it is made of several.
  virtual QueuedBackend& route(const Call& /*call*/, bool /*is_grouped*/) { return *this; }
  // Throws if the back end cannot run the call. Nothing has been done by then.
  virtual void check(const Call& call, BufferSizes sizes) = 0;
  // Decides how the call will run. The answer becomes a part of its signature. An error here is not a fault yet.
  virtual Path choose_path(const Call& /*call*/) { return {}; }
  // Queues the call, and returns whether that has included its norm.
  virtual bool enqueue(const Call& call, Path path) = 0;

  struct InterceptedRoute {
    QueuedBackend* backend;
    const char* why_library;  // This is null if the call goes to our own kernels.
  };
  // For anyccl_intercept, this takes the place of route() and check(). `can_wait` lets the call wait for all ranks.
  virtual InterceptedRoute route_intercepted(const Call& /*call*/, anyccl_preference /*preference*/,
                                             bool /*can_wait*/) {
    fail(ANYCCL_INVALID_ARGUMENT, "intercept: the communicator is not from anyccl_comm_attach");
  }
  // Once the call is on record, this does what route() has put off, and returns the back end that runs the call.
  virtual InterceptedRoute settle_route(const Call& /*call*/) { return {this, nullptr}; }
  // Makes our kernels' memory, if route_intercepted() has given that task to a call of the library's. That call is on
  // record by now.
  virtual void settle_workspace() {}
  // Keeps our kernels that have yet to start from sending anything to the peers.
  virtual void silence() {}
  // Says why a vendor's library has not got our kernels beside it.
  void set_why_alone(const std::string& why) { why_alone_ = why; }

  // Without a launcher, the calls of a group are simply queued one after another.
  virtual GroupLauncher* group_launcher(const Call& /*call*/) { return nullptr; }

  virtual void register_buffer(void* buffer, size_t bytes) = 0;
  virtual void deregister_buffer(void* buffer) = 0;
  // Whether the address lies in a buffer that is registered with a vendor's library.
  virtual bool is_registered(const void* /*address*/) { return false; }

  // Throws a fault if finished work has failed in a way that only the back end can see.
  virtual void check_errors() {}

  // Queues a step of a larger call. It is neither recorded nor tracked.
  void enqueue_step(const Call& step);

  Device& device() const final { return gpu_ != nullptr ? *gpu_ : host_device(); }
  void run_step(const Call& step, const Signature& whole) final;
  void wait(void* stream) final;

 protected:
  const std::string& why_alone() const { return why_alone_; }
  // These throw unless the buffers are in this GPU's memory, in managed memory or in a heap. A reduction's must also be
  // aligned for its elements.
  void check_buffers(const Call& call, BufferSizes sizes) const;
  void check_on_gpu(const char* function, const char* name, const void* buffer) const;

 private:
  void check_buffer(const Call& call, const char* name, const void* buffer) const;

  Gpu* gpu_;
  std::shared_ptr<QueueWatch> queue_;
  std::string why_alone_;
  mutable std::array<std::atomic<uintptr_t>, 256> gpu_pages_{};  // A cache of pages that are known to be usable.
};

}  // namespace anyccl::runtime
