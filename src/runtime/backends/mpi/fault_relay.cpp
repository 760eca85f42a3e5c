#include "runtime/backends/mpi/fault_relay.hpp"

#include "runtime/backends/mpi/library.hpp"
#include "runtime/comm/log.hpp"
#include "runtime/progress/polling.hpp"

namespace anyccl::runtime::mpi {

using namespace std::chrono_literals;

FaultRelay::FaultRelay(Team& team, const Network& network)
    : team_(team),
      network_(network),
      request_(network.receive(incoming_.get(), sizeof(FaultNote), kAnyPeer, Tag::fault)) {}

FaultRelay::~FaultRelay() {
  if (team_.faulted()) announce();
  if (request_) network_.withdraw(*request_);
}

void FaultRelay::listen() {
  const base::Clock::time_point now = base::Clock::now();
  if (!request_ || now < next_look_) return;
  next_look_ = now + 1ms;
  if (!network_.is_done(*request_)) return;
  request_.reset();
  if (!team_.faulted()) team_.header().fault_relayed.store(1);
  team_.raise(read_note(*incoming_));
}

void FaultRelay::announce() noexcept try {
  skip_finalize();
  if (team_.header().fault_relayed.exchange(1) != 0) return;
  auto* const note = new FaultNote();  // MPI may read it for as long as the process lives.
  write_note(team_.fault(), *note);
  std::vector<Handle> sends;
  for (int rank = 0; rank < network_.size(); ++rank) {
    if (!team_.member_of(rank)) sends.push_back(network_.send(note, sizeof *note, rank, Tag::fault));
  }
  const auto all_sent = [&] {
    std::erase_if(sends, [&](Handle& request) { return network_.is_done(request); });
    return sends.empty();
  };
  poll_until({200ms}, "telling the other hosts of the fault", all_sent,
             [] { return Absence{"some cannot be reached"}; });
} catch (const std::exception& error) {
  log_line(error.what());
}

}  // namespace anyccl::runtime::mpi
