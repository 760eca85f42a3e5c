#pragma once

#include <atomic>

#include "base/clock.hpp"
#include "runtime/backends/multi_host/transport.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::multi_host {

// Carries a host's fault to the ranks of the other hosts, as far as the network still works.
class FaultRelay {
 public:
  FaultRelay(NodeGroup& node, Transport& transport) : node_(node), transport_(transport) {}
  FaultRelay(const FaultRelay&) = delete;
  FaultRelay& operator=(const FaultRelay&) = delete;
  ~FaultRelay();

  // Raises a fault that has come from another host, if one has.
  void listen();
  // The same, at most once in a millisecond. It is cheap enough to call at every poll.
  void listen_now_and_then();
  // Sends this host's fault to the others, unless it came from one of them or another member has sent it already.
  void announce() noexcept;

 private:
  NodeGroup& node_;
  Transport& transport_;
  std::atomic<base::Clock::time_point> next_look_{};
};

}  // namespace anyccl::runtime::multi_host
