#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backends/mpi/mpi_channel.hpp"
#include "runtime/backends/mpi/mpi_transport.hpp"
#include "runtime/core/wait_policy.hpp"

namespace anyccl::runtime::mpi {

// One rank's part in creating a communicator through MPI.
//
// MPI matches its collectives by their order, which differs between ranks if several threads create communicators at
// once. So the ranks use sends and receives. Each first sends a notice of its arrival, with its context, to the ranks
// that will send to it. They then run Bruck's all-gather: at each distance d = 1, 2, 4 and so on, a rank sends what it
// holds to the rank d below it, and receives from the rank d above it.
class Creation {
 public:
  // `original` points to an MPI_Comm, or is null for MPI_COMM_WORLD. `id` tells creations apart that overlap in time.
  Creation(const void* original, const std::string& id, const WaitPolicy& wait_policy);
  Creation(const Creation&) = delete;
  Creation& operator=(const Creation&) = delete;
  ~Creation();

  int rank() const { return duplicate().rank(); }
  int size() const { return duplicate().size(); }
  std::string mpi_name() const { return duplicate().mpi_name(); }

  // All ranks call this first, and once.
  std::vector<PeerInfo> exchange(const PeerInfo& mine);
  // The transport of the new communicator.
  std::shared_ptr<multi_host::Transport> transport() const;
  // Its channel between hosts, which is null if MPI's thread level rules one out. It takes the transport's place.
  std::shared_ptr<cross_host::Channel> channel(std::span<const PeerInfo> infos) const {
    return make_channel(context_, contexts_, infos);
  }
  // Returns when all ranks have got this far.
  void barrier();

  // The failure that another rank has reported, if any has.
  std::optional<Failure> failure_elsewhere();
  // Ends the creation on all ranks with this rank's failure.
  void give_up(const Failure& failure) noexcept;

 private:
  Duplicate& duplicate() const { return context_->duplicate(); }
  int rank_above(int distance) const { return (rank() + distance) % size(); }
  int rank_below(int distance) const { return (rank() + size() - distance) % size(); }

  void exchange_arrivals();
  template <class Entry>
  std::vector<Entry> all_gather(const Entry& mine);
  template <class Done>
  void await(int peer, Done done);

  WaitPolicy wait_policy_;
  std::shared_ptr<Context> context_;
  CreationId id_;
  std::vector<int> contexts_;  // Each rank's context, or 0 while it is unknown.
};

}  // namespace anyccl::runtime::mpi
