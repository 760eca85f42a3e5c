#pragma once

#include "runtime/backends/mpi/network.hpp"

namespace anyccl::runtime::mpi {

// Carries a host's fault to the ranks of the other hosts, as far as the network still works.
class FaultRelay {
 public:
  FaultRelay(NodeGroup& node, const Network& network);
  FaultRelay(const FaultRelay&) = delete;
  FaultRelay& operator=(const FaultRelay&) = delete;
  ~FaultRelay();

  // Raises a fault that has come from another host, if one has. It is cheap enough to call at every poll.
  void listen();
  // Sends this host's fault to the others, unless it came from one of them or another member has sent it already.
  void announce() noexcept;

 private:
  NodeGroup& node_;
  const Network& network_;
  std::unique_ptr<FaultRecord> incoming_ = std::make_unique<FaultRecord>();
  std::optional<Handle> request_;
  base::Clock::time_point next_look_;
};

}  // namespace anyccl::runtime::mpi
