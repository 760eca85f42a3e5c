#pragma once

#include <memory>
#include <vector>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime::mpi {

// Collectives, sends and fault notes never match each other.
enum class Tag { collective, transfer, fault, count };

// Ranks that send each other bytes, on a private duplicate of an MPI communicator. MPI has no split that can be given
// up at a deadline, so networks that are split from one share its duplicate, each with a context: tags of its own.
class Network {
 public:
  // Collective. `original` points to an MPI_Comm, or is null for MPI_COMM_WORLD.
  Network(const void* original, const Patience& patience);
  // Rank i of the new network is `parent_ranks[i]`. `context` is at least every member's unused_context().
  Network(const Network& parent, const std::vector<int>& parent_ranks, int context);

  int unused_context() const;
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(mpi_ranks_.size()); }
  std::string name() const;

  // Only before any split.
  std::vector<Card> all_gather(const Card& mine, const Patience& patience) const;

  // Up to INT_MAX bytes.
  Handle send(const void* data, size_t bytes, int peer, Tag tag) const;
  Handle receive(void* data, size_t capacity, int peer, Tag tag) const;
  bool is_done(Handle& request) const;
  void withdraw(Handle& request) const noexcept;

 private:
  struct Duplicate;

  int tag_of(Tag tag) const { return context_ * static_cast<int>(Tag::count) + static_cast<int>(tag); }
  void await(Handle& request, const Patience& patience) const;
  template <class Function, class... Arguments>
  void call(const char* action, Function function, Arguments... arguments) const;

  const Module& module_;
  std::shared_ptr<Duplicate> duplicate_;
  int context_ = 0;
  int rank_ = 0;
  std::vector<int> mpi_ranks_;
};

}  // namespace anyccl::runtime::mpi
