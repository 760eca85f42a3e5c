// Adds nodes to a graph while a stream is capturing it. The GPU must be current.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "runtime/gpu/gpu.hpp"

namespace anyccl::runtime {

using Nodes = std::vector<void*>;

// Keeps an event until the process ends. A graph may outlive its communicator, and must then still have its events.
void leave_to_graphs(void* event);

class Capture {
 public:
  // The stream must be capturing.
  Capture(const Gpu& gpu, void* stream);

  // This is unique in the process.
  uint64_t id() const { return id_; }
  // The nodes after which the stream's next work will run.
  Nodes last_nodes() const;
  // Makes that work wait for these nodes too.
  void add_dependencies(Nodes nodes) const;

  // Each of these returns a node that the stream does not wait for. Only HIP has the last.
  void* add_event_wait(void* event, const Nodes& after) const;
  void* add_event_record(void* event, const Nodes& after) const;
  void* add_write(std::atomic<uint32_t>* word, uint32_t value, const Nodes& after) const;

  void replace_dependencies(void* node, const Nodes& old_ones, const Nodes& new_ones) const;

 private:
  const GpuDriver& driver_;
  void* stream_;
  unsigned long long id_ = 0;
  void* graph_ = nullptr;
};

// Keeps one node behind the last of a series of calls in each graph. Nothing tells when a capture ends, so the node is
// added after the first call, and moved after each further one.
class TailNodes {
 public:
  bool has(const Capture& capture) const { return find(capture) != tails_.end(); }
  // The nodes of the graph's last call so far.
  Nodes last_nodes(const Capture& capture) const { return has(capture) ? find(capture)->after : Nodes(); }

  // Call this after each call. add(after) must add the node to the graph.
  template <class Add>
  void move(const Capture& capture, Add add) {
    Tail tail{capture.id(), nullptr, capture.last_nodes()};
    if (const auto old = find(capture); old != tails_.end()) {
      capture.replace_dependencies(tail.node = old->node, old->after, tail.after);
      tails_.erase(old);
    } else {
      tail.node = add(tail.after);
    }
    if (tails_.size() == kMostCapturesAtOnce) tails_.pop_back();
    tails_.push_front(std::move(tail));
  }

 private:
  static constexpr size_t kMostCapturesAtOnce = 64;

  struct Tail {
    uint64_t capture;
    void* node;
    Nodes after;
  };

  std::deque<Tail>::const_iterator find(const Capture& capture) const {
    return std::ranges::find(tails_, capture.id(), &Tail::capture);
  }

  std::deque<Tail> tails_;  // The one that was used last comes first.
};

}  // namespace anyccl::runtime
