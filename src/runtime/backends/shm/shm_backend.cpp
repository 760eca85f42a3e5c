#include "runtime/backends/shm/shm_backend.hpp"

#include "runtime/backends/shm/collective.hpp"
#include "runtime/backends/shm/transfer.hpp"

namespace anyccl::runtime::shm {
namespace {

class SharedBuffer final : public Buffer {
 public:
  SharedBuffer(std::shared_ptr<Arena> arena, size_t bytes)
      : arena_(std::move(arena)), mapping_(arena_->map(arena_->allocate(bytes))) {}
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer() override { arena_->release(mapping_->extent()); }

  void* data() const override { return mapping_->data(); }

 private:
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Mapping> mapping_;
};

class ShmBackend final : public HostBackend {
 public:
  ShmBackend(std::shared_ptr<Team> members, std::string overrides)
      : HostBackend(std::move(members)),
        overrides_(std::move(overrides)),
        workspace_(team(), tuning_for(team().size(), team().crowded(), overrides_)),
        collective_(workspace_) {
    sends_.reserve(team().size());
    receives_.reserve(team().size());
    for (size_t peer = 0; peer < team().size(); ++peer) {
      sends_.emplace_back(workspace_, peer);
      receives_.emplace_back(workspace_, peer);
    }
  }

  const char* name() const override { return "shm"; }
  std::string description() const override {
    return base::concat("shared memory, ", workspace_.kernels.name, " kernels");
  }

  Operation& start(const Call& call) override {
    if (!is_transfer(call.kind)) {
      collective_.start(call, signature_of(call));
      return collective_;
    }
    const auto peer = static_cast<size_t>(call.root);
    Transfer& transfer = call.kind == ANYCCL_SEND ? static_cast<Transfer&>(sends_[peer]) : receives_[peer];
    transfer.start(call);
    return transfer;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override {
    check_fits_in_memory(bytes);
    return std::make_unique<SharedBuffer>(team().arena(), bytes);
  }

  std::unique_ptr<Backend> split(std::shared_ptr<Team> members, int /*color*/,
                                 const std::vector<int>& /*ranks*/) override {
    return members ? make_backend(std::move(members), overrides_) : nullptr;
  }

 private:
  std::string overrides_;
  Workspace workspace_;
  Collective collective_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace

size_t payload_bytes(size_t members) { return Rounds::payload_bytes(members) + Transfer::payload_bytes(members); }

std::unique_ptr<HostBackend> make_backend(std::shared_ptr<Team> team, const std::string& tuning_overrides) {
  return std::make_unique<ShmBackend>(std::move(team), tuning_overrides);
}

}  // namespace anyccl::runtime::shm
