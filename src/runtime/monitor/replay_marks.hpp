#pragma once

#include <atomic>

#include "runtime/gpu/capture.hpp"

namespace anyccl::runtime {

// Lets the monitor follow the replays of graphs that hold calls of a vendor's library, which the host never sees.
//
// Each graph gets two marks, however many calls it has. The first, before its first call, writes "running" to a word of
// host memory. The monitor replaces that with "seen". If it finds "running" again, another replay has begun since, and
// so there is progress. The second mark follows the last call, on a branch of its own, and tells that the replay is
// over.
//
// On CUDA a node that writes a value or fills memory slows the whole graph down by several per cent. So there the first
// mark is a kernel, and the second records an event, which counts as pending from the graph's launch on. The monitor
// writes "idle" when it finds that the event has happened, so a graph that is only queued does not count as running.
// HIP's events cannot be queried safely, so its second mark writes "idle".
class ReplayMarks {
 public:
  explicit ReplayMarks(Gpu& gpu);
  ReplayMarks(const ReplayMarks&) = delete;
  ReplayMarks& operator=(const ReplayMarks&) = delete;
  ~ReplayMarks();

  // These go around a call that is being captured, with the GPU current.
  void before(void* stream);
  void after(void* stream);

  struct Status {
    bool replaying = false;
    bool moved = false;  // Another replay has begun since the last poll.
  };
  // The monitor calls this, with the GPU current.
  Status poll();

 private:
  Gpu& gpu_;
  void* kernel_;
  std::atomic<uint32_t>* word_;
  std::atomic<void*> event_ = nullptr;
  std::atomic<bool> is_used_ = false;
  uint64_t last_capture_ = 0;
  TailNodes tails_;
};

}  // namespace anyccl::runtime
