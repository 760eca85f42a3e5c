#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.hpp"
#include "runtime/backends/mpi/duplicate.hpp"

namespace anyccl::runtime::mpi {

// Where a rank of a communicator takes its messages.
struct Address {
  int mpi_rank;
  int context;
};

// A message that is under way.
struct Request {
  Handle handle;
  int peer;
  bool sends;
  size_t bytes;
};

// The ranks of one communicator, which send each other bytes. MPI has no split that can be given up at a deadline, so a
// network that is split from another shares its duplicate.
class Network {
 public:
  // `addresses` has an entry for each rank, and this rank's has the number of `context`.
  Network(std::shared_ptr<Context> context, std::vector<Address> addresses);

  Duplicate& duplicate() const { return context_->duplicate(); }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(addresses_.size()); }
  const Address& address_of(int rank) const { return addresses_[static_cast<size_t>(rank)]; }

  // A message holds at most INT_MAX bytes.
  Request send(const void* data, size_t bytes, int peer, Tag tag) const;
  Request receive(void* data, size_t capacity, int peer, Tag tag) const;
  bool is_done(Request& request) const { return duplicate().is_done(request.handle); }

  void mark_faulted() const { context_->mark_faulted(); }
  void send_fault(const Failure& fault, const std::vector<int>& peers) const;
  // The fault that another rank has sent, if any has.
  std::optional<Failure> poll_fault() const { return duplicate().poll_fault({}, context_->number()); }

  // Ends the messages of a call that has failed, as far as MPI can. `memory` is all of anyccl's own that they use.
  // Returns the peers that may yet be sent data from the caller's buffers.
  std::vector<int> take_back(std::vector<Request> requests, bool use_callers_memory,
                             const std::shared_ptr<const void>& memory);

 private:
  std::shared_ptr<Context> context_;
  std::vector<Address> addresses_;
  int rank_;
  std::optional<base::Stopwatch> since_fault_;
};

}  // namespace anyccl::runtime::mpi
