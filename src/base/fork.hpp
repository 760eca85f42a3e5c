// What keeps a library correct in a process that forks.
#pragma once

#include <atomic>
#include <mutex>

#include "base/descriptor.hpp"

namespace anyccl::base {

// Guards process-wide tables. A fork never leaves it locked in the child. Do not block while holding it.
std::mutex& process_mutex();

// Remembers the process that made it, without a system call to check.
class ProcessMark {
 public:
  ProcessMark();
  bool forked_since() const { return forks.load(std::memory_order_relaxed) != forks_at_start_; }

  static inline std::atomic<unsigned> forks{0};

 private:
  unsigned forks_at_start_;
};

// A descriptor that a forked child does not keep open.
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
