#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "runtime/backends/mpi/module/module_abi.hpp"
#include "runtime/node/layout.hpp"

namespace anyccl::runtime::mpi {

// Names one creation of a communicator alike on all ranks. It is the nth that each has begun with that key.
struct CreationId {
  uint64_t key = 0;
  uint64_t number = 0;  // The first is 1, so that the default names none.

  auto operator<=>(const CreationId&) const = default;
};

// A message that a rank cannot expect at a certain point of a call, and that therefore says what it is about.
struct Notice {
  enum class Kind : uint32_t {
    none,
    arrival,  // The sender has begun `creation`, and takes its messages in `context`.
    fault,    // `fault` has ended `creation`, or the communicator that has the receiver's `context`.
  };

  Kind kind = Kind::none;
  int32_t sender = 0;
  int32_t context = 0;
  CreationId creation{};
  FaultRecord fault{};
};

// Receives the notices of all communicators on one duplicate, and keeps each until what it is about has ended. So it
// also knows which contexts and creations are live. Its caller holds the ModuleLock.
class Inbox {
 public:
  static constexpr int kTag = 0;

  Inbox(const Module& module, const Handle& comm, int rank) : module_(module), comm_(comm), rank_(rank) {}

  void open_context(int context);
  void close_context(int context);
  // A creation must lie within the life of a context.
  CreationId begin_creation(uint64_t key);
  void end_creation(CreationId creation);

  // Takes in the notices that have arrived.
  void poll();
  // The context of a rank that has arrived at the creation.
  std::optional<int> context_of(CreationId creation, int sender) const;
  // Returns null if no fault has been reported.
  const FaultRecord* fault_of(CreationId creation, int context) const;

 private:
  void post_receive();
  bool take_notice();
  void stop_receiving();
  void drop_stale_notices();

  const Module& module_;
  const Handle& comm_;
  int rank_;
  std::optional<Handle> request_;
  Notice incoming_;
  std::list<Notice> notices_;
  std::set<int> contexts_;
  std::set<CreationId> creations_;
  std::map<uint64_t, uint64_t> creations_begun_;  // The number for each key.
};

}  // namespace anyccl::runtime::mpi
