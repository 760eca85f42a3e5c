#include "runtime/backends/mpi/mpi_backend.hpp"

#include <algorithm>
#include <map>

#include "runtime/backends/mpi/library.hpp"
#include "runtime/backends/mpi/scheduled_call.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::mpi {
namespace {

class MpiBackend final : public HostBackend {
 public:
  MpiBackend(std::unique_ptr<HostBackend> local, std::shared_ptr<Network> network,
             const std::vector<uint64_t>& host_ids)
      : HostBackend(local->shared_node()),
        local_(std::move(local)),
        network_(std::move(network)),
        hosts_(host_ids),
        kernels_(chosen_kernels()),
        relay_(node(), *network_),
        collective_(*local_, *network_, relay_, Tag::collective) {
    depart_before_finalize(shared_node());
  }
  MpiBackend(const MpiBackend&) = delete;
  MpiBackend& operator=(const MpiBackend&) = delete;

  ~MpiBackend() override {
    if (node().faulted()) leak(std::move(scratch_));
  }

  const char* name() const override { return "mpi"; }
  std::string description() const override {
    return base::concat(network_->name(), " between ", hosts_.count(), hosts_.count() == 1 ? " host" : " hosts",
                        ", and ", local_->description());
  }

  Operation& start(const Call& call, const Signature& signature) override {
    if (!is_point_to_point(call.kind)) {
      collective_.start(schedule_collective({hosts_, network_->rank(), kernels_, *scratch_}, call,
                                            collective_.keep_signature(signature)));
      return collective_;
    }
    ScheduledCall& transfer =
        transfers_.try_emplace({call.kind, call.peer}, *local_, *network_, relay_, Tag::transfer).first->second;
    const Signature& kept = transfer.keep_signature(signature);
    if (const std::optional<size_t> member = node().member_of(call.peer)) {
      Call within = call;
      within.peer = static_cast<int>(*member);
      transfer.start({{.local = within}});
    } else {
      transfer.start(schedule_transfer(network_->rank(), call, kept));
    }
    return transfer;
  }

  void relay_fault() override { relay_.announce(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return local_->allocate(bytes); }

  std::unique_ptr<Backend> split(const Split& request) override {
    const int own_context = network_->unused_context();
    std::vector<int> contexts(static_cast<size_t>(network_->size()));
    exchange_bytes(*this, request.signature, &own_context, contexts.data(), sizeof own_context);
    if (!request.node) return nullptr;
    auto network = std::make_shared<Network>(*network_, request.ranks, std::ranges::max(contexts));
    std::vector<uint64_t> host_ids;
    host_ids.reserve(request.ranks.size());
    for (const int rank : request.ranks) host_ids.push_back(hosts_.host_of(rank));
    return make_backend(checked_cast<HostBackend>(local_->split(request)), std::move(network), host_ids);
  }

 private:
  std::unique_ptr<HostBackend> local_;
  std::shared_ptr<Network> network_;
  Hosts hosts_;
  const CpuKernels& kernels_;
  std::unique_ptr<Scratch> scratch_ = std::make_unique_for_overwrite<Scratch>();
  FaultRelay relay_;
  ScheduledCall collective_;
  std::map<std::pair<anyccl_collective, int>, ScheduledCall> transfers_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<HostBackend> local, std::shared_ptr<Network> network,
                                      const std::vector<uint64_t>& host_ids) {
  return std::make_unique<MpiBackend>(std::move(local), std::move(network), host_ids);
}

}  // namespace anyccl::runtime::mpi
