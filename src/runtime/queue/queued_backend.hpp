#pragma once

#include "runtime/comm/backend.hpp"
#include "runtime/queue/watchdog.hpp"

namespace anyccl::runtime {

// What back ends have in common whose calls are queued on streams. Two of them on one team share their watchdog.
class QueuedBackend : public Backend {
 public:
  // `gpu` is null for a library that works on host memory.
  QueuedBackend(std::shared_ptr<Team> team, Gpu* gpu, std::shared_ptr<Watchdog> watchdog)
      : Backend(std::move(team)), gpu_(gpu), watchdog_(std::move(watchdog)) {}

  Device& device() const override { return gpu_ != nullptr ? *gpu_ : host_device(); }
  const std::shared_ptr<Watchdog>& watchdog() const { return watchdog_; }

  // For a back end that chooses between this one and another: whether it could run the call, and would skip its copies.
  virtual bool takes(const Call& /*call*/) const { return true; }
  virtual bool is_symmetric(const Call& /*call*/) const { return false; }
  // All graphs that `stream` has captured are gone, on all ranks.
  virtual void forget_captures(void* /*stream*/) {}

 protected:
  void check_buffers(const Call& call, BufferSizes sizes) const;
  void check_on_gpu(const char* function, const char* name, const void* buffer) const;

  // Once a call is on record, peers count on it.
  template <class Action>
  void or_fault(Action action) {
    try {
      action();
    } catch (...) {
      team().raise_and_throw(current_failure());
    }
  }

  // For a call that has just been queued.
  void follow(const Tracker::Ticket& ticket);
  void await_stream(void* stream);

 private:
  void check_buffer(const Call& call, const char* name, const void* buffer) const;

  Gpu* gpu_;
  std::shared_ptr<Watchdog> watchdog_;
  mutable std::array<std::atomic<uintptr_t>, 256> gpu_pages_{};
};

}  // namespace anyccl::runtime
