// Tools that keep the library correct in a process that forks.
#pragma once

#include <atomic>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/mutexes.hpp"

namespace anyccl::base {

// The mutex that guards process-wide tables. fork() takes it first, so that the child never inherits it locked. Do not
// block while holding it, since that would hold up every fork.
SignalBlockingMutex& process_mutex();

// Tells whether the current process is a forked child of the one that constructed this object. It compares a count of
// forks, so that the check needs no system call.
class ProcessMark {
 public:
  ProcessMark();
  bool forked_since() const { return forks.load(std::memory_order_relaxed) != forks_at_start_; }

  static inline std::atomic<unsigned> forks{0};

 private:
  unsigned forks_at_start_;
};

// Owns a descriptor that is closed in a forked child. O_CLOEXEC would close it only if the child runs another program.
class UninheritedDescriptor {
 public:
  UninheritedDescriptor() = default;
  explicit UninheritedDescriptor(Descriptor descriptor);
  UninheritedDescriptor(UninheritedDescriptor&&) noexcept = default;
  UninheritedDescriptor& operator=(UninheritedDescriptor&& other) noexcept;
  ~UninheritedDescriptor() { reset(); }

  int get() const { return descriptor_.get(); }
  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  void reset();

 private:
  Descriptor descriptor_;
  ProcessMark owner_;
};

}  // namespace anyccl::base
