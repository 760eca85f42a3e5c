#include "runtime/backends/mpi/network.hpp"

#include <algorithm>
#include <thread>

#include "runtime/backends/mpi/library.hpp"

namespace anyccl::runtime::mpi {
namespace {

// After a fault, the transfers that have begun get this long to end before the caller has its buffers back.
constexpr auto kTimeToFinish = std::chrono::milliseconds(200);

}  // namespace

Network::Network(std::shared_ptr<Context> context, std::vector<Address> addresses)
    : context_(std::move(context)),
      addresses_(std::move(addresses)),
      rank_(static_cast<int>(std::ranges::find(addresses_, duplicate().rank(), &Address::mpi_rank) -
                             addresses_.begin())) {}

Request Network::send(const void* data, size_t bytes, int peer, Tag tag) const {
  const Address& address = address_of(peer);
  return {duplicate().send(data, bytes, address.mpi_rank, address.context, tag), peer, true, bytes};
}

Request Network::receive(void* data, size_t capacity, int peer, Tag tag) const {
  return {duplicate().receive(data, capacity, address_of(peer).mpi_rank, context_->number(), tag), peer, false,
          capacity};
}

void Network::send_fault(const Failure& fault, const std::vector<int>& peers) const {
  Notice notice{.kind = Notice::Kind::fault};
  write_fault(fault, notice.fault);
  std::vector<Address> addresses;
  addresses.reserve(peers.size());
  for (const int peer : peers) addresses.push_back(address_of(peer));
  ModuleLock::run_when_released([&duplicate = duplicate(), notice, addresses]() mutable {
    for (const Address& address : addresses) {
      notice.context = address.context;
      duplicate.send_notice(notice, address.mpi_rank);
    }
    duplicate.flush_notices();
  });
}

// MPI can cancel a receive that has not begun, and nothing else. A send ends only if its receiver takes or discards it.
std::vector<int> Network::take_back(std::vector<Request> requests, bool use_callers_memory,
                                    const std::shared_ptr<const void>& memory) {
  const auto is_untraceable = [&](Request& request) {
    return !request.sends && !duplicate().cancel_receive(request.handle);
  };
  if (std::erase_if(requests, is_untraceable) != 0) duplicate().keep_for_ever(memory);

  // The calls of a group share the time.
  if (!since_fault_) since_fault_.emplace();
  for (;; std::this_thread::yield()) {
    std::erase_if(requests, [&](Request& request) { return is_done(request); });
    if (requests.empty() || !use_callers_memory || since_fault_->read() >= kTimeToFinish) break;
  }

  std::vector<int> peers;
  for (Request& request : requests) {
    if (use_callers_memory && request.sends && request.bytes > kEagerBytes) {
      duplicate().forget_send(request.handle);
      if (peers.empty() || peers.back() != request.peer) peers.push_back(request.peer);
    } else {
      if (use_callers_memory && !request.sends) skip_finalize();
      duplicate().keep_until_done(request.handle, memory);
    }
  }
  return peers;
}

}  // namespace anyccl::runtime::mpi
