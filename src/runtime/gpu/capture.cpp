#include "runtime/gpu/capture.hpp"

#include "base/fork.hpp"

namespace anyccl::runtime {

void leave_to_graphs(void* event) {
  static auto* const events = new std::vector<void*>;
  const std::lock_guard lock(base::process_mutex());
  events->push_back(event);
}

Capture::Capture(const Gpu& gpu, void* stream) : driver_(gpu.driver()), stream_(stream) {
  int status = 0;
  driver_.check(driver_.calls().capture_info(stream, &status, &id_, &graph_, nullptr, nullptr), "read a capture");
}

Nodes Capture::last_nodes() const {
  int status = 0;
  void* const* nodes = nullptr;
  size_t count = 0;
  driver_.check(driver_.calls().capture_info(stream_, &status, nullptr, nullptr, &nodes, &count), "read a capture");
  return {nodes, nodes + count};
}

void Capture::add_dependencies(Nodes nodes) const {
  if (nodes.empty()) return;
  driver_.check(
      driver_.calls().capture_dependencies(stream_, nodes.data(), nodes.size(), driver_abi::kAddCaptureDependencies),
      "order the nodes of a graph");
}

void* Capture::add_event_wait(void* event, const Nodes& after) const {
  void* node = nullptr;
  driver_.check(driver_.calls().graph_add_wait(&node, graph_, after.data(), after.size(), event),
                "add a node to a graph");
  return node;
}

void* Capture::add_event_record(void* event, const Nodes& after) const {
  void* node = nullptr;
  driver_.check(driver_.calls().graph_add_record(&node, graph_, after.data(), after.size(), event),
                "add a node to a graph");
  return node;
}

void* Capture::add_write(std::atomic<uint32_t>* word, uint32_t value, const Nodes& after) const {
  const HipMemset write{word, sizeof value, 1, sizeof value, value, 1};
  void* node = nullptr;
  driver_.check(driver_.calls().hip_graph_add_memset(&node, graph_, after.data(), after.size(), &write),
                "add a node to a graph");
  return node;
}

void Capture::replace_dependencies(void* node, const Nodes& old_ones, const Nodes& new_ones) const {
  const auto change = [&](auto action, const Nodes& these, const Nodes& except) {
    for (void* const from : these) {
      if (std::ranges::count(except, from) == 0)
        driver_.check(action(graph_, &from, &node, 1), "order the nodes of a graph");
    }
  };
  change(driver_.calls().graph_add_edges, new_ones, old_ones);
  change(driver_.calls().graph_remove_edges, old_ones, new_ones);
}

}  // namespace anyccl::runtime
