#include "runtime/backends/mpi/mpi_transport.hpp"

#include <algorithm>
#include <thread>

#include "base/scope_exit.hpp"

namespace anyccl::runtime::mpi {
namespace {

// After a fault, the transfers that have begun get this long to end before the caller has its buffers back.
constexpr auto kTimeToFinish = std::chrono::milliseconds(200);

}  // namespace

MpiTransport::MpiTransport(std::shared_ptr<Context> context, std::vector<Address> addresses)
    : context_(std::move(context)), addresses_(std::move(addresses)) {}

multi_host::Request MpiTransport::send(const void* data, size_t bytes, int peer, Tag tag) {
  const Address& address = address_of(peer);
  return {duplicate().send(data, bytes, address.mpi_rank, address.context, tag).bits, peer, true, bytes};
}

multi_host::Request MpiTransport::receive(void* data, size_t capacity, int peer, Tag tag) {
  return {duplicate().receive(data, capacity, address_of(peer).mpi_rank, context_->number(), tag).bits, peer, false,
          capacity};
}

bool MpiTransport::is_done(Request& request) {
  Handle handle{request.handle};
  const base::ScopeExit keep_changes([&] { request.handle = handle.bits; });
  return duplicate().is_done(handle);
}

multi_host::Transport::Child MpiTransport::begin_split() {
  const auto context = std::make_shared<Context>(duplicate());
  return {context->number(), [this, context](const std::vector<int>& ranks, const std::vector<int>& contexts) {
            std::vector<Address> addresses;
            addresses.reserve(ranks.size());
            for (const int rank : ranks)
              addresses.push_back({address_of(rank).mpi_rank, contexts[static_cast<size_t>(rank)]});
            return std::make_shared<MpiTransport>(context, std::move(addresses));
          }};
}

void MpiTransport::note_fault(const Failure& fault) {
  context_->mark_faulted();
  prepare_exit_after(fault);
}

void MpiTransport::send_fault(const Failure& fault, const std::vector<int>& peers) {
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
std::vector<int> MpiTransport::take_back(std::vector<Request> requests, bool use_callers_memory,
                                         const std::shared_ptr<const void>& memory) {
  const auto is_untraceable = [&](Request& request) {
    Handle handle{request.handle};
    const base::ScopeExit keep_changes([&] { request.handle = handle.bits; });
    return !request.sends && !duplicate().cancel_receive(handle);
  };
  if (std::erase_if(requests, is_untraceable) != 0) duplicate().keep_for_ever(memory);

  // The calls of a group share the time.
  if (!since_fault_) since_fault_.emplace();
  for (;; std::this_thread::yield()) {
    std::erase_if(requests, [&](Request& request) { return is_done(request); });
    if (requests.empty() || !use_callers_memory || since_fault_->read() >= kTimeToFinish) break;
  }

  std::vector<int> peers;
  for (const Request& request : requests) {
    Handle handle{request.handle};
    if (use_callers_memory && request.sends && request.bytes > kEagerBytes) {
      duplicate().forget_send(handle);
      if (peers.empty() || peers.back() != request.peer) peers.push_back(request.peer);
    } else {
      if (use_callers_memory && !request.sends) skip_finalize();
      duplicate().keep_until_done(handle, memory);
    }
  }
  return peers;
}

}  // namespace anyccl::runtime::mpi
