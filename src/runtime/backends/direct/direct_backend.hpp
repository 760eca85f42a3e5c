// The `direct` back end runs anyccl's own GPU kernels, on ranks of one host that can reach each other's memory.
#pragma once

#include <deque>

#include "runtime/backend/queued_backend.hpp"
#include "runtime/backends/direct/launcher.hpp"
#include "runtime/core/settings.hpp"
#include "runtime/gpu/graph_order.hpp"

namespace anyccl::runtime::direct {

class DirectBackend final : public QueuedBackend, public HeapObserver {
 public:
  // make_backend() explains the arguments. The back end takes no calls before allocate_workspace().
  DirectBackend(const std::shared_ptr<NodeGroup>& members, Gpu& gpu, std::string settings, const Tuning& tuning,
                const Kernels& kernels, const std::shared_ptr<QueueWatch>& shared);
  DirectBackend(const DirectBackend&) = delete;
  DirectBackend& operator=(const DirectBackend&) = delete;
  ~DirectBackend() override;

  const char* name() const override { return "direct"; }
  std::string description() const override { return "anyccl's own kernels on " + gpu()->model(); }

  // All ranks call this together. It also tries the links, and if it fails it does so on all ranks.
  void allocate_workspace();
  bool has_workspace() const { return workspace_ != nullptr; }

  void check(const Call& call, BufferSizes sizes) override { check_buffers(call, sizes); }
  Path choose_path(const Call& call) override;
  bool enqueue(const Call& call, Path path) override;
  GroupLauncher* group_launcher(const Call& call) override;
  void silence() override;

  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void register_buffer(void* buffer, size_t /*bytes*/) override { check_on_gpu("register", "buffer", buffer); }
  void deregister_buffer(void* /*buffer*/) override {}
  void on_heap_created(const std::shared_ptr<const Region>& region) override;
  std::unique_ptr<Backend> split(const Split& request) override;

  // For `hybrid`: whether the call would use its buffers in place.
  bool is_symmetric(const Call& call) const { return place(tuning_, call, node().size(), heaps_).hash != 0; }
  // All ranks must call this between the same two calls.
  void set_thresholds(const std::string& settings) { tuning_ = tuning_.with_thresholds(node().size(), settings); }

 private:
  friend class MessageLauncher;

  Launcher launcher() const { return {*gpu(), kernels_, *workspace_, tuning_, workspace_->watch()}; }
  size_t channel_for_capture(void* stream);
  void follow_earlier_calls(void* stream);
  void enqueue_messages(std::span<const Call* const> calls, bool captured);

  bool is_sharing_queue_;
  std::string settings_;
  Tuning tuning_;
  Kernels kernels_;
  std::shared_ptr<Workspace> workspace_;
  std::vector<std::weak_ptr<const Region>> heaps_;
  std::vector<const void*> capturing_streams_;
  std::deque<GraphOrder> channel_orders_;  // Entry i is for channel i + 1.
  GraphOrder message_order_;
  const void* last_stream_ = nullptr;
};

// Finds the rank's GPU without NCCL or RCCL. `local_rank` picks it if the name does not.
Gpu& choose_gpu(const DeviceName& name, int local_rank);

// Returns the reason why this back end cannot serve the node group, if there is one.
std::optional<std::string> obstacle_for(const NodeGroup& node);

// All ranks call this together. `queue` is that of another back end on the node group, or null. Without a workspace,
// the back end has taken almost none of the GPU's memory.
enum class WithWorkspace { no, yes };
std::unique_ptr<DirectBackend> make_backend(const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
                                            const std::string& settings, const std::shared_ptr<QueueWatch>& queue,
                                            WithWorkspace with_workspace = WithWorkspace::yes);

}  // namespace anyccl::runtime::direct
