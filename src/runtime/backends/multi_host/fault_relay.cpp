#include "runtime/backends/multi_host/fault_relay.hpp"

#include <optional>
#include <vector>

#include "runtime/core/log.hpp"

namespace anyccl::runtime::multi_host {

using namespace std::chrono_literals;

FaultRelay::~FaultRelay() {
  if (node_.faulted()) announce();
}

void FaultRelay::listen() {
  const std::optional<Failure> fault = transport_.poll_fault();
  if (!fault) return;
  if (!node_.faulted()) node_.header().fault_relayed.store(1);
  node_.raise(*fault);
}

void FaultRelay::listen_now_and_then() {
  const base::Clock::time_point now = base::Clock::now();
  if (now < next_look_.load(std::memory_order_relaxed)) return;
  next_look_.store(now + 1ms, std::memory_order_relaxed);
  listen();
}

// A member may be killed while it sends, and a signal handler may have to leave that for later. So the fault counts as
// relayed only once it has been sent, at the price that two members sometimes both send it.
void FaultRelay::announce() noexcept try {
  const Failure fault = node_.fault();
  transport_.note_fault(fault);
  if (node_.header().fault_relayed.load() != 0) return;
  std::vector<int> elsewhere;
  for (int rank = 0; rank < node_.info().size; ++rank) {
    if (!node_.member_of(rank)) elsewhere.push_back(rank);
  }
  transport_.send_fault(fault, elsewhere);
  if (!transport_.is_reentered()) node_.header().fault_relayed.store(1);
} catch (const std::exception& error) {
  log_line(error.what());
}

}  // namespace anyccl::runtime::multi_host
