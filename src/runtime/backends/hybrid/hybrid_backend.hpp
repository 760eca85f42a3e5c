// The `hybrid` back end: each call goes to `direct` or to `vendor`.
#pragma once

#include "runtime/backends/hybrid/table.hpp"
#include "runtime/queue/queued_backend.hpp"

namespace anyccl::runtime::hybrid {

class HybridBackend final : public Backend {
 public:
  // Both are on one team. All ranks have the same table and the same `deterministic`.
  HybridBackend(std::unique_ptr<Backend> library, std::unique_ptr<QueuedBackend> kernels, Setup setup, Table table,
                bool deterministic)
      : Backend(library->shared_team()),
        vendor_(std::move(library)),
        direct_(std::move(kernels)),
        setup_(std::move(setup)),
        table_(table),
        deterministic_(deterministic) {}

  Backend& vendor() const { return *vendor_; }
  QueuedBackend& direct() const { return *direct_; }
  const Setup& setup() const { return setup_; }
  void use(const Table& table) { table_ = table; }

  const char* name() const override { return "hybrid"; }
  std::string description() const override { return "anyccl's own kernels and " + vendor_->description(); }
  Device& device() const override { return vendor_->device(); }

  Backend& route(const Call& call) override;
  void run(const Call& call) override { route(call).run(call); }
  GroupRunner& group_runner() override { return vendor_->group_runner(); }
  void wait(void* stream) override {
    vendor_->wait(stream);
    direct_->wait(stream);
  }
  void heed_reports() override { direct_->heed_reports(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return vendor_->allocate(bytes); }
  void register_buffer(void* buffer, size_t bytes) override { vendor_->register_buffer(buffer, bytes); }
  void deregister_buffer(void* buffer) override { vendor_->deregister_buffer(buffer); }
  std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes) override {
    return vendor_->open_window(agreement, bytes);
  }
  void offer_symmetric(const std::shared_ptr<const Region>& region) override { direct_->offer_symmetric(region); }

  // Gives the vendor's part alone, since the child has a choice of its own to make.
  std::unique_ptr<Backend> split(std::shared_ptr<Team> members, int color, const std::vector<int>& ranks) override {
    return vendor_->split(std::move(members), color, ranks);
  }

 private:
  std::unique_ptr<Backend> vendor_;
  std::unique_ptr<QueuedBackend> direct_;
  Setup setup_;
  Table table_;
  bool deterministic_;
};

}  // namespace anyccl::runtime::hybrid
