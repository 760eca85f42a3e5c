#include "runtime/backends/multi_host/multi_host_backend.hpp"

#include <map>

#include "runtime/backend/agreement.hpp"
#include "runtime/backends/multi_host/scheduled_call.hpp"
#include "runtime/reduce/reduce.hpp"

namespace anyccl::runtime::multi_host {
namespace {

class MultiHostBackend final : public HostBackend {
 public:
  MultiHostBackend(std::unique_ptr<HostBackend> local, std::shared_ptr<Transport> transport,
                   const std::vector<uint64_t>& host_ids, std::shared_ptr<Scratch> scratch)
      : HostBackend(local->shared_node()),
        local_(std::move(local)),
        transport_(std::move(transport)),
        hosts_(host_ids),
        kernels_(chosen_kernels()),
        scratch_(std::move(scratch)),
        relay_(node(), *transport_),
        collective_(*local_, *transport_, relay_, Tag::collective, scratch_) {
    transport_->serve(shared_node());
  }

  const char* name() const override { return transport_->backend_name(); }
  std::string description() const override {
    return base::concat(transport_->library_name(), " between ", hosts_.count(),
                        hosts_.count() == 1 ? " host" : " hosts", ", and ", local_->description());
  }

  Operation& start(const Call& call, const Signature& signature) override {
    transport_->check_not_reentered();  // Up to here an error is a refusal, and not a fault.
    // A rank that comes late must not begin a transfer with one that has given up, since nothing could end it.
    relay_.listen_now_and_then();
    node().throw_if_faulted();
    if (!is_point_to_point(call.kind)) {
      collective_.start(schedule_collective({hosts_, node().info().rank, kernels_, *scratch_}, call, signature),
                        signature);
      return collective_;
    }
    ScheduledCall& transfer =
        transfers_.try_emplace({call.kind, call.peer}, *local_, *transport_, relay_, Tag::transfer, nullptr)
            .first->second;
    if (const std::optional<size_t> member = node().member_of(call.peer)) {
      Call within = call;
      within.peer = static_cast<int>(*member);
      transfer.start({{.local = within}}, signature);
    } else {
      transfer.start(schedule_transfer(node().info().rank, call, signature), signature);
    }
    return transfer;
  }

  void relay_fault() override { relay_.announce(); }
  void listen_for_fault() override {
    if (!node().faulted() && !transport_->is_reentered()) relay_.listen_now_and_then();
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return local_->allocate(bytes); }

  // A fault may end the last step on some ranks and not on others. By then each rank has its new back end, and so can
  // pass the fault on to the ranks that would wait for it there.
  std::unique_ptr<Backend> split(const Split& request) override {
    std::unique_ptr<Backend> child = make_child(request);
    try {
      run_step({}, request.signature);
    } catch (const std::exception&) {
      if (child) child->node().raise(current_failure());
      throw;
    }
    return child;
  }

 private:
  // What can fail on one rank alone lies in the agreement, so that all hosts hear of it.
  std::unique_ptr<Backend> make_child(const Split& request) {
    if (!transport_->can_split())
      fail(ANYCCL_UNSUPPORTED, "comm_split: a communicator on ", transport_->library_name(), " cannot be split");
    Transport::Child child;
    std::unique_ptr<HostBackend> local;
    std::shared_ptr<Scratch> scratch;
    const std::vector<int> contexts = Agreement(*this, "comm_split", request.signature).gather([&] {
      if (!request.node) return 0;
      local = checked_cast<HostBackend>(local_->split(request));
      scratch = std::make_unique_for_overwrite<Scratch>();
      child = transport_->begin_split();
      return child.context;
    });
    if (!request.node) return nullptr;
    std::vector<uint64_t> host_ids;
    host_ids.reserve(request.ranks.size());
    for (const int rank : request.ranks) host_ids.push_back(hosts_.host_of(rank));
    return std::make_unique<MultiHostBackend>(std::move(local), child.connect(request.ranks, contexts), host_ids,
                                              std::move(scratch));
  }

  std::unique_ptr<HostBackend> local_;
  std::shared_ptr<Transport> transport_;
  Hosts hosts_;
  const CpuKernels& kernels_;
  std::shared_ptr<Scratch> scratch_;
  FaultRelay relay_;
  ScheduledCall collective_;
  std::map<std::pair<anyccl_collective, int>, ScheduledCall> transfers_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<HostBackend> local, std::shared_ptr<Transport> transport,
                                      const std::vector<uint64_t>& host_ids) {
  return std::make_unique<MultiHostBackend>(std::move(local), std::move(transport), host_ids,
                                            std::make_unique_for_overwrite<Scratch>());
}

}  // namespace anyccl::runtime::multi_host
