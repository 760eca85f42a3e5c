#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/fork.hpp"
#include "runtime/backend/host_backend.hpp"
#include "runtime/backend/queued_backend.hpp"
#include "runtime/comm/call_queue.hpp"
#include "runtime/cross_host/host_watch.hpp"

// The C API's opaque handle is the base of the real class.
struct anyccl_comm {};  // NOLINT(readability-identifier-naming)

namespace anyccl::runtime {

struct Config;

// One rank of a communicator. It does what is the same on every back end: it checks calls, collects them in groups,
// puts them on record, and lets only one thread in at a time.
class Communicator : public anyccl_comm {
 public:
  Communicator(std::unique_ptr<Backend> backend, std::shared_ptr<const Config> config);
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // How the communicator was made, for making others from it.
  const std::shared_ptr<const Config>& config() const { return config_; }
  Backend& backend() const { return *backend_; }
  // This is null on the host.
  QueuedBackend* queued() const { return queued_; }
  NodeGroup& node() const { return backend_->node(); }
  const std::shared_ptr<Monitor>& monitor() const { return monitor_; }
  const std::string& description() const { return description_; }

  // These do nothing unless the communicator has GPUs on several hosts.
  void set_channel(std::shared_ptr<cross_host::Channel> channel) const;
  void share_channel_with(const Communicator& child) const;

  // A forked child has its parent's mappings and handles, but it is no rank.
  bool inherited() const { return owner_.forked_since(); }
  void check_not_inherited() const {
    if (inherited()) refuse_in_child();
  }

  // Checks the call, and then runs it or adds it to this thread's open group.
  void submit(const Call& call);
  // Does the same for a call with uneven counts. The lists of a buffer that it does not divide are ignored.
  void submit_uneven(Call call, const size_t* send_counts, const size_t* send_offsets, const size_t* recv_counts,
                     const size_t* recv_offsets);
  // Returns the call with its lists, which it reads into `parts`.
  Call with_parts(Call call, const size_t* send_counts, const size_t* send_offsets, const size_t* recv_counts,
                  const size_t* recv_offsets, UnevenParts& parts) const;
  // Checks the call, and leaves it to run in the background. With a function, that runs in its place.
  std::shared_ptr<Request> post(const Call& call, Callback function);
  const std::shared_ptr<CallQueue>& posted_calls() const { return posted_calls_; }

  void wait(void* stream);
  // Any thread may call these. The second raises the fault, and tells the other hosts of it if the back end can.
  void abort();
  void end_with(const Failure& fault) const;
  // Does what anyccl_comm_stop promises.
  void stop();
  // How often this rank has called abort(). A shrink needs this, since it also runs after the first fault.
  uint64_t aborts() const { return aborts_.load(); }
  // Throws the fault if there is one, even if a kernel has only just reported it.
  void throw_known_fault() const;
  // Does the same, and also makes a fault of a peer that has crashed.
  void check_health() const;
  // Ends the posted calls, before the communicator is destroyed. It throws if another thread is inside a call.
  void close() const;

  // Host back ends have no use for registrations, and ignore them.
  void register_buffer(void* buffer, size_t bytes);
  void deregister_buffer(void* buffer);

  // This expires with the communicator, although the node group may live on while a back end cleans up.
  std::weak_ptr<const NodeGroup> weak_node() const { return weak_node_; }

  // A thread holds this during a call, so that a second thread gets an error and cannot corrupt the protocol.
  class CallGuard {
   public:
    explicit CallGuard(Communicator& communicator) : busy_(&communicator.busy_) {
      communicator.check_not_inherited();
      communicator.posted_calls_->catch_up();
      if (busy_->exchange(true, std::memory_order_acquire)) refuse_second_thread();
    }
    CallGuard(CallGuard&& other) noexcept : busy_(std::exchange(other.busy_, nullptr)) {}
    CallGuard& operator=(CallGuard&&) = delete;
    ~CallGuard() {
      if (busy_ != nullptr) busy_->store(false, std::memory_order_release);
    }

   private:
    std::atomic<bool>* busy_;
  };

 private:
  [[noreturn]] static void refuse_in_child();
  [[noreturn]] static void refuse_second_thread();
  void refuse_message_to_self(const Call& call) const;
  void look_for_crashed_peers() const;
  base::Clock::time_point first_crash_seen(base::Clock::time_point now) const;

  std::unique_ptr<Backend> backend_;
  // Exactly one of these two points to the back end.
  HostBackend* host_;
  QueuedBackend* queued_;
  std::shared_ptr<Monitor> monitor_;
  int rank_;
  int size_;
  std::shared_ptr<const Config> config_;
  std::string description_;
  std::shared_ptr<cross_host::HostWatch> host_watch_;
  base::ProcessMark owner_;
  std::shared_ptr<const NodeGroup> weak_node_{&node(), [](const NodeGroup*) {}};
  std::shared_ptr<CallQueue> posted_calls_ = std::make_shared<CallQueue>(*this);
  std::atomic<bool> busy_ = false;
  std::atomic<int> waiters_ = 0;  // One thread may wait for a stream while another makes calls.
  std::atomic<uint64_t> aborts_ = 0;
  mutable std::atomic<base::Clock::time_point> next_look_{};
  mutable std::atomic<base::Clock::time_point> crash_seen_{};
};

}  // namespace anyccl::runtime
