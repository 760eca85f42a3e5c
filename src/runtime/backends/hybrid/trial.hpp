#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/backend/queued_backend.hpp"
#include "runtime/backends/direct/launcher.hpp"
#include "runtime/backends/direct/trial_watch.hpp"
#include "runtime/backends/hybrid/table.hpp"

namespace anyccl::runtime::hybrid {

// ANYCCL_SEND stands for a ring, in which each rank sends to the next.
struct Workload {
  anyccl_collective kind;
  Elements elements;
  size_t bytes;  // The size of the larger buffer.
};

// One way to run a workload.
struct Contender {
  Buffers buffers = Buffers::ordinary;
  std::optional<std::string> settings{};  // With settings it is `direct`, and without them `vendor`.
};

// Runs `direct` and `vendor` side by side, on buffers and a workspace of its own. A failure of `direct` here is no
// fault. All ranks call each function together, with the GPU current, and all get the same results and errors.
class Trial {
 public:
  // `overrides` take precedence over the contenders' settings. No workload may be larger than `largest`.
  Trial(QueuedBackend& vendor, Agreement& agreement, std::string overrides, size_t largest);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  size_t ranks() const { return agreement_.size(); }
  size_t most_blocks() const { return tuning_.blocks; }

  // Adds registered buffers or a window, and returns false if the library does not give them.
  bool add_buffers(Buffers buffers);

  // Throws ANYCCL_UNAVAILABLE unless each contender gives the same result as `vendor`.
  void compare(const Workload& workload, std::span<const Contender> contenders);
  // Returns each contender's microseconds for one call, which is expected to take about `expected_us`.
  std::vector<double> time(const Workload& workload, std::span<const Contender> contenders, double expected_us,
                           int rounds);

 private:
  char* memory(Buffers buffers) const { return memory_[static_cast<size_t>(buffers)]; }
  Call call_for(const Workload& workload, Buffers buffers);
  void enqueue(const Call& call, const Contender& contender, size_t times);
  void wait();
  std::vector<std::byte> result_of(const Workload& workload, const Contender& contender);
  void* capture(const Call& call, const Contender& contender, size_t calls);
  double replay(void* graph);
  void release() noexcept;

  QueuedBackend& vendor_;
  Agreement& agreement_;
  Gpu& gpu_;
  std::string overrides_;
  size_t largest_;
  direct::Tuning tuning_;
  std::optional<direct::Kernels> kernels_;
  std::optional<direct::Workspace> workspace_;
  std::optional<direct::TrialWatch> watch_;
  // Each kind of buffers has an input and then an output, both of the largest size.
  std::array<char*, kBufferNames.size()> memory_{};
  std::unique_ptr<Buffer> registered_;
  std::vector<std::shared_ptr<Region>> regions_;
  std::vector<std::weak_ptr<const Region>> heaps_;
  UnevenParts parts_;
};

}  // namespace anyccl::runtime::hybrid
