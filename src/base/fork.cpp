#include "base/fork.hpp"

#include <pthread.h>

#include <vector>

namespace anyccl::base {
namespace {

struct ForkState {
  SignalBlockingMutex mutex;
  std::vector<int> to_close;
};

// The state is never destroyed, because other threads may still be using it while the process exits.
ForkState& fork_state() {
  static ForkState* const state = [] {
    pthread_atfork([] { fork_state().mutex.lock(); }, [] { fork_state().mutex.unlock(); },
                   [] {
                     ProcessMark::forks.fetch_add(1, std::memory_order_relaxed);
                     for (const int fd : fork_state().to_close) close(fd);
                     fork_state().to_close.clear();
                     fork_state().mutex.unlock();
                   });
    return new ForkState;
  }();
  return *state;
}

}  // namespace

SignalBlockingMutex& process_mutex() { return fork_state().mutex; }

ProcessMark::ProcessMark() : forks_at_start_(forks.load(std::memory_order_relaxed)) { fork_state(); }

UninheritedDescriptor::UninheritedDescriptor(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  if (!descriptor_) return;
  const std::lock_guard lock(process_mutex());
  fork_state().to_close.push_back(descriptor_.get());
}

UninheritedDescriptor& UninheritedDescriptor::operator=(UninheritedDescriptor&& other) noexcept {
  reset();
  descriptor_ = std::move(other.descriptor_);
  owner_ = other.owner_;
  return *this;
}

void UninheritedDescriptor::reset() {
  if (owner_.forked_since()) descriptor_.release();
  if (!descriptor_) return;
  const std::lock_guard lock(process_mutex());
  std::erase(fork_state().to_close, descriptor_.get());
  descriptor_.reset();
}

}  // namespace anyccl::base
