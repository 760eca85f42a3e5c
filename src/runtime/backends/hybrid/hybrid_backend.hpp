// The `hybrid` back end sends each call either to `direct` or to `vendor`.
#pragma once

#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/hybrid/stored_tables.hpp"

namespace anyccl::runtime::hybrid {

inline constexpr const char* kLibraryIsFaster = "the tuning table does not say that anyccl's kernels are faster";

// What decides the route of each call. It is the same on all ranks.
struct Routing {
  TableKey key;
  Table table;
  bool deterministic = false;
  // Nobody has asked for our kernels, so they must take no memory before a call needs it, and must put up with all that
  // the vendor's library does.
  bool is_default = false;
};

// If `direct` has no workspace yet, the first call that goes to it outside a capture and a group makes one. Until then
// such calls go to `vendor`, and so do sends and receives, whose two ranks cannot make it alone.
class HybridBackend final : public QueuedBackend, public WindowProvider, public HeapObserver {
 public:
  // The two back ends share their node group and their QueueWatch. `overrides` is ANYCCL_DIRECT_TUNING.
  HybridBackend(std::unique_ptr<QueuedBackend> library, std::unique_ptr<direct::DirectBackend> kernels, Routing routing,
                std::string overrides)
      : QueuedBackend(library->shared_node(), library->gpu(), library->queue()),
        vendor_(std::move(library)),
        direct_(std::move(kernels)),
        routing_(std::move(routing)),
        overrides_(std::move(overrides)),
        takes_messages_(routing_.table.takes_messages) {}

  QueuedBackend& vendor() const { return *vendor_; }
  const TableKey& key() const { return routing_.key; }
  const std::string& overrides() const { return overrides_; }
  // All ranks call this together.
  void set_table(const Table& table);

  const char* name() const override { return "hybrid"; }
  std::string description() const override { return "anyccl's own kernels and " + vendor_->description(); }

  // This returns the hybrid back end itself only for a call that is to make the workspace.
  QueuedBackend& route(const Call& call, bool is_grouped) override;
  void check(const Call& call, BufferSizes sizes) override { direct_->check(call, sizes); }
  Path choose_path(const Call& call) override { return direct_->choose_path(call); }
  bool enqueue(const Call& call, Path path) override { return settle_route(call).backend->enqueue(call, path); }
  InterceptedRoute route_intercepted(const Call& call, anyccl_preference preference, bool can_wait) override;
  InterceptedRoute settle_route(const Call& call) override;
  void settle_workspace() override;
  void silence() override { direct_->silence(); }
  void check_errors() override { vendor_->check_errors(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return vendor_->allocate(bytes); }
  void register_buffer(void* buffer, size_t bytes) override { vendor_->register_buffer(buffer, bytes); }
  void deregister_buffer(void* buffer) override { vendor_->deregister_buffer(buffer); }
  std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes) override;
  void on_heap_created(const std::shared_ptr<const Region>& region) override;

  // This gives a `vendor` back end. Whether the new communicator also gets our kernels is chosen anew for its ranks.
  std::unique_ptr<Backend> split(const Split& request) override { return vendor_->split(request); }

 private:
  bool needs_direct(const Call& call) const;
  bool prefers_direct(const Call& call, Buffers buffers) const;
  QueuedBackend& route_by(const Call& call, bool prefers_direct, bool can_wait);
  const char* why_not_direct(const Call& call, bool prefers_direct) const;
  Buffers buffers_of(const Call& call) const;
  bool has_sent_on_any_rank();
  bool makes_workspace(bool can_wait);
  void make_workspace();

  std::unique_ptr<QueuedBackend> vendor_;
  std::unique_ptr<direct::DirectBackend> direct_;
  Routing routing_;
  std::string overrides_;
  std::vector<std::weak_ptr<const Region>> windows_;
  // A message may be under way across any collective, so the route of messages changes only while there has been none.
  bool takes_messages_;
  uint64_t calls_without_workspace_ = 0;
  bool has_sent_ = false;
  bool has_had_collective_ = false;  // These two are for intercepted calls.
  bool owes_workspace_ = false;
  std::optional<std::string> why_given_up_;  // This is set if the workspace could not be made.
};

// Wraps `library` in a hybrid back end. All ranks call this together, and if it fails it leaves `library` as it is.
std::unique_ptr<Backend> make_backend(std::unique_ptr<Backend>& library, const Routing& routing,
                                      const std::string& overrides);

}  // namespace anyccl::runtime::hybrid
