#include "runtime/backends/mpi/fault_relay.hpp"

#include "runtime/backends/mpi/library.hpp"
#include "runtime/core/log.hpp"
#include "runtime/core/polling.hpp"

namespace anyccl::runtime::mpi {

using namespace std::chrono_literals;

FaultRelay::FaultRelay(NodeGroup& node, const Network& network)
    : node_(node),
      network_(network),
      request_(network.receive(incoming_.get(), sizeof(FaultRecord), kAnyPeer, Tag::fault)) {}

FaultRelay::~FaultRelay() {
  if (node_.faulted()) announce();
  if (request_) network_.withdraw(*request_);
}

void FaultRelay::listen() {
  const base::Clock::time_point now = base::Clock::now();
  if (!request_ || now < next_look_) return;
  next_look_ = now + 1ms;
  if (!network_.is_done(*request_)) return;
  request_.reset();
  if (!node_.faulted()) node_.header().fault_relayed.store(1);
  node_.raise(read_fault(*incoming_));
}

void FaultRelay::announce() noexcept try {
  skip_finalize();
  if (node_.header().fault_relayed.exchange(1) != 0) return;
  auto* const record = new FaultRecord();  // MPI may read it for as long as the process lives.
  write_fault(node_.fault(), *record);
  std::vector<Handle> sends;
  for (int rank = 0; rank < network_.size(); ++rank) {
    if (!node_.member_of(rank)) sends.push_back(network_.send(record, sizeof *record, rank, Tag::fault));
  }
  const auto all_sent = [&] {
    std::erase_if(sends, [&](Handle& request) { return network_.is_done(request); });
    return sends.empty();
  };
  poll_until({200ms}, "telling the other hosts of the fault", all_sent,
             [] { return MissingRanks{"some cannot be reached"}; });
} catch (const std::exception& error) {
  log_line(error.what());
}

}  // namespace anyccl::runtime::mpi
