// The `hybrid` back end sends each call either to `direct` or to `vendor`.
#pragma once

#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/hybrid/table.hpp"

namespace anyccl::runtime::hybrid {

class HybridBackend final : public QueuedBackend, public WindowProvider, public HeapObserver {
 public:
  // The two back ends share their node group and their QueueWatch.
  HybridBackend(std::unique_ptr<QueuedBackend> library, std::unique_ptr<direct::DirectBackend> kernels, Routing routing)
      : QueuedBackend(library->shared_node(), library->gpu(), library->queue()),
        vendor_(std::move(library)),
        direct_(std::move(kernels)),
        routing_(std::move(routing)) {}

  QueuedBackend& vendor() const { return *vendor_; }
  direct::DirectBackend& direct() const { return *direct_; }
  const TableKey& key() const { return routing_.key; }
  void set_table(const Table& table) { routing_.table = table; }

  const char* name() const override { return "hybrid"; }
  std::string description() const override { return "anyccl's own kernels and " + vendor_->description(); }

  QueuedBackend& route(const Call& call) override;
  void check(const Call& call, BufferSizes sizes) override { route(call).check(call, sizes); }
  Path choose_path(const Call& call) override { return route(call).choose_path(call); }
  bool enqueue(const Call& call, Path path) override {
    return path.route == CallRoute::own_kernels ? direct_->enqueue(call, path) : vendor_->enqueue(call, path);
  }
  void check_errors() override { vendor_->check_errors(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return vendor_->allocate(bytes); }
  void register_buffer(void* buffer, size_t bytes) override { vendor_->register_buffer(buffer, bytes); }
  void deregister_buffer(void* buffer) override { vendor_->deregister_buffer(buffer); }
  std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes) override {
    return dynamic_cast<WindowProvider&>(*vendor_).open_window(agreement, bytes);
  }
  void on_heap_created(const std::shared_ptr<const Region>& region) override { direct_->on_heap_created(region); }

  // This gives a `vendor` back end. Whether the new communicator also gets our kernels is chosen anew for its ranks.
  std::unique_ptr<Backend> split(const Split& request) override { return vendor_->split(request); }

 private:
  std::unique_ptr<QueuedBackend> vendor_;
  std::unique_ptr<direct::DirectBackend> direct_;
  Routing routing_;
};

}  // namespace anyccl::runtime::hybrid
