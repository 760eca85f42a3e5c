#include <map>

#include "runtime/api/boundary.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/gpu/gpu.hpp"

using namespace anyccl::runtime;

struct anyccl_graph {  // NOLINT(readability-identifier-naming)
  Gpu& gpu;
  std::weak_ptr<const NodeGroup> node;
  void* executable;
};

namespace {

std::map<void*, std::unique_ptr<Buffer>>& live_buffers() {
  static auto* const buffers = new std::map<void*, std::unique_ptr<Buffer>>;
  return *buffers;
}

Gpu& gpu_for_graphs(const char* function, anyccl_comm* comm) {
  Group::check_closed(function);
  Gpu* gpu = unwrap(function, comm).backend().device().as_gpu();
  if (gpu == nullptr) fail(ANYCCL_UNSUPPORTED, function, ": graphs need a communicator on a GPU");
  return *gpu;
}

}  // namespace

anyccl_status anyccl_comm_select_device(const anyccl_comm* comm) {
  return guarded([&] {
    const auto& communicator = *static_cast<const Communicator*>(non_null("comm_select_device", "comm", comm));
    communicator.check_not_inherited();
    if (Gpu* const gpu = communicator.backend().device().as_gpu()) gpu->select();
  });
}

anyccl_status anyccl_alloc(anyccl_comm* comm, size_t bytes, void** out) {
  return guarded([&] {
    *non_null("alloc", "out", out) = nullptr;
    std::unique_ptr<Buffer> buffer = unwrap("alloc", comm).backend().allocate(bytes);
    void* const data = buffer->data();
    const std::lock_guard lock(anyccl::base::process_mutex());
    live_buffers()[data] = std::move(buffer);
    *out = data;
  });
}

anyccl_status anyccl_free(void* buffer) {
  return guarded([&] {
    if (buffer == nullptr) return;
    std::unique_lock lock(anyccl::base::process_mutex());
    const auto entry = live_buffers().extract(buffer);
    lock.unlock();
    if (entry.empty())
      fail(ANYCCL_INVALID_ARGUMENT, "free: ", buffer, " did not come from anyccl_alloc, or is free already");
  });
}

anyccl_status anyccl_register(anyccl_comm* comm, void* buffer, size_t bytes) {
  return guarded([&] { unwrap("register", comm).register_buffer(non_null("register", "buffer", buffer), bytes); });
}

anyccl_status anyccl_deregister(anyccl_comm* comm, void* buffer) {
  return guarded([&] { unwrap("deregister", comm).deregister_buffer(buffer); });
}

anyccl_status anyccl_copy(anyccl_comm* comm, void* to, const void* from, size_t bytes, void* stream) {
  return guarded([&] {
    Device& device = unwrap("copy", comm).backend().device();
    if (bytes != 0) device.copy(non_null("copy", "to", to), non_null("copy", "from", from), bytes, stream);
  });
}

anyccl_status anyccl_stream_create(anyccl_comm* comm, void** out) {
  return guarded([&] {
    *non_null("stream_create", "out", out) = nullptr;
    *out = unwrap("stream_create", comm).backend().device().create_stream();
  });
}

anyccl_status anyccl_stream_destroy(anyccl_comm* comm, void* stream) {
  return guarded([&] {
    Device& device = unwrap("stream_destroy", comm).backend().device();
    if (stream != nullptr) device.destroy_stream(stream);
  });
}

anyccl_status anyccl_wait(anyccl_comm* comm, void* stream) {
  return guarded([&] {
    Group::check_closed("wait");
    unwrap("wait", comm).wait(stream);
  });
}

anyccl_status anyccl_graph_begin(anyccl_comm* comm, void* stream) {
  return guarded([&] { gpu_for_graphs("graph_begin", comm).begin_capture(stream); });
}

anyccl_status anyccl_graph_end(anyccl_comm* comm, void* stream, anyccl_graph** out) {
  return guarded([&] {
    *non_null("graph_end", "out", out) = nullptr;
    Gpu& gpu = gpu_for_graphs("graph_end", comm);
    *out = new anyccl_graph{gpu, unwrap("graph_end", comm).weak_node(), gpu.end_capture(stream)};
  });
}

anyccl_status anyccl_graph_launch(anyccl_graph* graph, void* stream) {
  return guarded([&] {
    const std::shared_ptr<const NodeGroup> node = non_null("graph_launch", "graph", graph)->node.lock();
    if (!node) fail(ANYCCL_INVALID_ARGUMENT, "graph_launch: the graph's communicator has been destroyed");
    node->throw_if_faulted();
    graph->gpu.launch_graph(graph->executable, stream);
  });
}

anyccl_status anyccl_graph_destroy(anyccl_graph* graph) {
  return guarded([&] {
    const std::unique_ptr<anyccl_graph> owned(graph);
    if (owned) owned->gpu.destroy_graph(owned->executable);
  });
}
