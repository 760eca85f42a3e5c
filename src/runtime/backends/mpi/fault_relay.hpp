#pragma once

#include "runtime/backends/mpi/network.hpp"

namespace anyccl::runtime::mpi {

// Carries a host's fault to the ranks of the other hosts, as far as the network still works.
class FaultRelay {
 public:
  FaultRelay(Team& team, const Network& network);
  FaultRelay(const FaultRelay&) = delete;
  FaultRelay& operator=(const FaultRelay&) = delete;
  ~FaultRelay();

  // Raises a fault that has come from another host. Cheap when called often.
  void listen();
  // Sends the team's fault on, unless it came from elsewhere or another member has.
  void announce() noexcept;

 private:
  Team& team_;
  const Network& network_;
  std::unique_ptr<FaultNote> incoming_ = std::make_unique<FaultNote>();
  std::optional<Handle> request_;
  base::Clock::time_point next_look_;
};

}  // namespace anyccl::runtime::mpi
