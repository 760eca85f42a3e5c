#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.hpp"
#include "runtime/backends/mpi/duplicate.hpp"
#include "runtime/backends/mpi/library.hpp"

namespace anyccl::runtime::mpi {

// Where a rank of a communicator takes its messages.
struct Address {
  int mpi_rank;
  int context;
};

// MPI has no split that can be given up at a deadline, so a transport that is split from another shares its duplicate.
class MpiTransport final : public multi_host::Transport {
 public:
  using Request = multi_host::Request;

  // `addresses` has an entry for each rank, and this rank's has the number of `context`.
  MpiTransport(std::shared_ptr<Context> context, std::vector<Address> addresses);

  const char* backend_name() const override { return "mpi"; }
  std::string library_name() const override { return duplicate().mpi_name(); }
  void serve(const std::shared_ptr<NodeGroup>& node) override { depart_before_finalize(node); }

  Request send(const void* data, size_t bytes, int peer, Tag tag) override;
  Request receive(void* data, size_t capacity, int peer, Tag tag) override;
  bool is_done(Request& request) override;
  bool needs_polling() const override { return true; }

  void note_fault(const Failure& fault) override;
  void send_fault(const Failure& fault, const std::vector<int>& peers) override;
  std::optional<Failure> poll_fault() override { return duplicate().poll_fault({}, context_->number()); }
  std::vector<int> take_back(std::vector<Request> requests, bool use_callers_memory,
                             const std::shared_ptr<const void>& memory) override;
  bool may_read_late(size_t bytes) const override { return bytes > kEagerBytes; }

  bool is_reentered() const override { return ModuleLock::is_held_by_this_thread(); }
  void check_not_reentered() const override { ModuleLock::check_not_held(); }

  bool can_split() const override { return true; }
  Child begin_split() override;

 private:
  Duplicate& duplicate() const { return context_->duplicate(); }
  const Address& address_of(int rank) const { return addresses_[static_cast<size_t>(rank)]; }

  std::shared_ptr<Context> context_;
  std::vector<Address> addresses_;
  std::optional<base::Stopwatch> since_fault_;
};

}  // namespace anyccl::runtime::mpi
