#pragma once

#include "runtime/gpu/capture.hpp"

namespace anyccl::runtime {

// Makes the graphs whose kernels share some memory take turns, in the order in which they are launched. A
// graph waits for an event before the first such kernel, and records it after the last. NCCL orders graphs in the same
// way. The GPU must be current for each function.
class GraphOrder {
 public:
  explicit GraphOrder(const Gpu& gpu) : gpu_(gpu) {}
  GraphOrder(const GraphOrder&) = delete;
  GraphOrder& operator=(const GraphOrder&) = delete;
  ~GraphOrder() {
    if (event_ != nullptr) has_graphs_ ? leave_to_graphs(event_) : gpu_.destroy_event(event_);
  }

  // These go around the launch of a kernel that is being captured.
  void before_captured(void* stream) {
    has_graphs_ = true;
    const Capture capture(gpu_, stream);
    if (!tails_.has(capture)) capture.add_dependencies({capture.add_event_wait(event(), capture.last_nodes())});
    // Another stream may be a parallel branch of the same graph.
    if (last_stream_ != identity_of(stream)) capture.add_dependencies(tails_.last_nodes(capture));
    last_stream_ = identity_of(stream);
  }
  void after_captured(void* stream) {
    const Capture capture(gpu_, stream);
    tails_.move(capture, [&](const Nodes& after) { return capture.add_event_record(event(), after); });
  }

  // These go around a launch outside a graph, if such kernels use the same memory. With `is_new_stream`, the launch
  // also waits for the previous one outside a graph.
  void before_queued(void* stream, bool is_new_stream = false) {
    if (has_graphs_ || (is_new_stream && event_ != nullptr)) gpu_.wait_for_event(event(), stream);
  }
  void after_queued(void* stream) { gpu_.record_event(event(), stream); }

 private:
  void* event() { return event_ != nullptr ? event_ : event_ = gpu_.create_event(); }

  const Gpu& gpu_;
  void* event_ = nullptr;
  bool has_graphs_ = false;
  const void* last_stream_ = nullptr;
  TailNodes tails_;
};

}  // namespace anyccl::runtime
