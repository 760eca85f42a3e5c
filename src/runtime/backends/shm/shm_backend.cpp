#include "runtime/backends/shm/shm_backend.hpp"

#include "runtime/backends/shm/collective.hpp"
#include "runtime/backends/shm/small_all_reduce.hpp"
#include "runtime/backends/shm/stored_tuning.hpp"
#include "runtime/backends/shm/transfer.hpp"
#include "runtime/backends/shm/tune.hpp"

namespace anyccl::runtime::shm {
namespace {

class SharedBuffer final : public Buffer {
 public:
  SharedBuffer(std::shared_ptr<Arena> arena, size_t bytes)
      : arena_(std::move(arena)), forks_(arena_->forks()), mapping_(arena_->allocate(bytes)) {}
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer() override { arena_->release_from_program(*mapping_, forks_); }

  void* data() const override { return mapping_->data(); }

 private:
  std::shared_ptr<Arena> arena_;
  uint64_t forks_;
  std::shared_ptr<Mapping> mapping_;
};

class ShmBackend final : public HostBackend {
 public:
  ShmBackend(std::shared_ptr<NodeGroup> members, std::string overrides, const ThreadPolicy& threads)
      : HostBackend(std::move(members)),
        overrides_(std::move(overrides)),
        state_(node(), agree_on_tuning(node(), overrides_), threads),
        small_all_reduce_(state_),
        collective_(state_) {
    // This size decides which sends return before they are received. A stored table has no say in it, because a program
    // that worked might hang once its machine was tuned.
    const Tuning defaults = default_tuning(node().size(), node().oversubscribed());
    const size_t largest_chunk = with_changes(defaults, node().size(), overrides_, kTuningVariable).piece / 2;
    sends_.reserve(node().size());
    receives_.reserve(node().size());
    for (size_t peer = 0; peer < node().size(); ++peer) {
      sends_.emplace_back(state_, peer, largest_chunk);
      receives_.emplace_back(state_, peer, largest_chunk);
    }
  }

  const char* name() const override { return "shm"; }
  std::string description() const override { return base::concat("shared memory, ", state_.kernels.name, " kernels"); }

  Operation& start(const Call& call, const Signature& signature) override {
    node().arena()->unmap_released();
    if (small_all_reduce_.takes(call)) {
      small_all_reduce_.start(call, signature);
      return small_all_reduce_;
    }
    if (!is_point_to_point(call.kind)) {
      collective_.start(call, signature);
      return collective_;
    }
    const auto peer = static_cast<size_t>(call.peer);
    Transfer& transfer = call.kind == ANYCCL_SEND ? static_cast<Transfer&>(sends_[peer]) : receives_[peer];
    transfer.start(call);
    return transfer;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override {
    check_fits_in_memory(bytes);
    return std::make_unique<SharedBuffer>(node().arena(), bytes);
  }

  std::unique_ptr<Backend> split(const Split& request) override {
    return request.node ? make_backend(request.node, overrides_, state_.threads.policy()) : nullptr;
  }

  std::string tune(const Signature& signature, size_t largest) {
    return shm::tune(*this, state_, signature, largest, overrides_);
  }

 private:
  std::string overrides_;
  RankState state_;
  SmallAllReduce small_all_reduce_;
  Collective collective_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace

size_t payload_bytes(size_t members) { return Rounds::payload_bytes(members) + Transfer::payload_bytes(members); }

std::unique_ptr<HostBackend> make_backend(std::shared_ptr<NodeGroup> node, const std::string& tuning_overrides,
                                          const ThreadPolicy& threads) {
  return std::make_unique<ShmBackend>(std::move(node), tuning_overrides, threads);
}

std::string tune(Backend& backend, const Signature& signature, size_t largest) {
  return dynamic_cast<ShmBackend&>(backend).tune(signature, largest);
}

}  // namespace anyccl::runtime::shm
