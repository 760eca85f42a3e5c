#pragma once

#include <memory>
#include <vector>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/node/node_group.hpp"

namespace anyccl::runtime::mpi {

// Collectives, sends and faults have tags of their own, so that their messages never match each other.
enum class Tag { collective, transfer, fault, count };

// A set of ranks that send each other bytes, on a private duplicate of an MPI communicator. MPI has no split that can
// be given up at a deadline. So the networks that are split from one share its duplicate, and each has a context: a
// range of tags of its own.
class Network {
 public:
  // All ranks call this together. `original` points to an MPI_Comm, or is null for MPI_COMM_WORLD.
  Network(const void* original, const WaitPolicy& wait_policy);
  // Rank i of the new network is `parent_ranks[i]`. `context` must be no less than the unused_context() of any of them.
  Network(const Network& parent, const std::vector<int>& parent_ranks, int context);

  int unused_context() const;
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(mpi_ranks_.size()); }
  std::string name() const;

  // This uses MPI's own collective on the whole duplicate, so it works only on a network that no split has made.
  std::vector<PeerInfo> all_gather(const PeerInfo& mine, const WaitPolicy& wait_policy) const;

  // A message holds at most INT_MAX bytes.
  Handle send(const void* data, size_t bytes, int peer, Tag tag) const;
  Handle receive(void* data, size_t capacity, int peer, Tag tag) const;
  bool is_done(Handle& request) const;
  void withdraw(Handle& request) const noexcept;

 private:
  struct Duplicate;

  int tag_of(Tag tag) const { return context_ * static_cast<int>(Tag::count) + static_cast<int>(tag); }
  void await(Handle& request, const WaitPolicy& wait_policy) const;
  template <class Function, class... Arguments>
  void call(const char* action, Function function, Arguments... arguments) const;

  const Module& module_;
  std::shared_ptr<Duplicate> duplicate_;
  int context_ = 0;
  int rank_ = 0;
  std::vector<int> mpi_ranks_;
};

}  // namespace anyccl::runtime::mpi
