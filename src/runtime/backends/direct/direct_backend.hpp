// The `direct` back end runs anyccl's own GPU kernels, on ranks of one host that can reach each other's memory.
#pragma once

#include "runtime/backend/queued_backend.hpp"
#include "runtime/backends/direct/workspace.hpp"
#include "runtime/core/settings.hpp"

namespace anyccl::runtime::direct {

class DirectBackend final : public QueuedBackend, public HeapObserver {
 public:
  DirectBackend(const std::shared_ptr<NodeGroup>& members, Gpu& gpu, std::string overrides,
                std::shared_ptr<Workspace> workspace, std::shared_ptr<QueueWatch> watch);
  DirectBackend(const DirectBackend&) = delete;
  DirectBackend& operator=(const DirectBackend&) = delete;
  ~DirectBackend() override;

  const char* name() const override { return "direct"; }
  std::string description() const override { return "anyccl's own kernels on " + gpu()->model(); }

  void check(const Call& call, BufferSizes sizes) override;
  Path choose_path(const Call& call) override;
  bool enqueue(const Call& call, Path path) override;

  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void register_buffer(void* buffer, size_t /*bytes*/) override { check_on_gpu("register", "buffer", buffer); }
  void deregister_buffer(void* /*buffer*/) override {}
  void on_heap_created(const std::shared_ptr<const Region>& region) override;
  std::unique_ptr<Backend> split(const Split& request) override;

  // For `hybrid`: whether this back end could run the call, and whether it would use the buffers in place.
  bool can_run(const Call& call) const { return supports(call.kind) && has_channel_for(call.stream); }
  bool is_symmetric(const Call& call) const { return place(call).hash != 0; }
  // Frees the stream's channel. Every rank must have destroyed all the graphs that the stream has captured.
  void release_channel(void* stream);

 private:
  // The heaps that hold those of a call's buffers which the peers need to reach.
  struct Placement {
    std::shared_ptr<const Region> in;
    std::shared_ptr<const Region> out;
    uint32_t hash = 0;  // This is 0 if the call does not run on symmetric buffers.
  };

  const Tuning& tuning() const { return workspace_->tuning(); }
  bool has_channel_for(void* stream) const;
  [[noreturn]] void refuse_another_stream() const;
  size_t claim_channel(void* stream);
  std::shared_ptr<const Region> heap_holding(const void* buffer, size_t bytes) const;
  Placement place(const Call& call) const;
  bool launch(Call call, size_t channel, const Placement& placement);

  std::string overrides_;
  std::shared_ptr<Workspace> workspace_;
  std::vector<std::weak_ptr<const Region>> heaps_;
  std::vector<const void*> capturing_streams_;  // Stream i has channel i + 1.
  const void* last_stream_ = nullptr;
};

// Finds the rank's GPU without NCCL or RCCL. `local_rank` picks it if the name does not.
Gpu& choose_gpu(const DeviceName& name, int local_rank);

// Throws ANYCCL_UNSUPPORTED for a collective that this back end lacks.
void check_supported(anyccl_collective kind);
// Returns the reason why this back end cannot serve the node group, if there is one.
std::optional<std::string> obstacle_for(const NodeGroup& node);

// Returns ANYCCL_DIRECT_TUNING, and throws if it is not valid.
std::string tuning_overrides();

// All ranks call this together. `queue` is that of another back end on the node group, or null.
std::unique_ptr<DirectBackend> make_backend(const std::shared_ptr<NodeGroup>& node, Gpu& gpu,
                                            const std::string& overrides, std::shared_ptr<QueueWatch> queue);

}  // namespace anyccl::runtime::direct
