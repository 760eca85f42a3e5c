// A schedule is the list of tasks that one rank carries out for a call that spans hosts. Making one does no I/O.
//
// Every collective begins in the same way: with a round within the host, and then an exchange of signatures between the
// first ranks of the hosts. So ranks that disagree find that out before their schedules differ. A small reduction's
// data is piggybacked on the signatures.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backends/multi_host/hosts.hpp"
#include "runtime/core/call.hpp"
#include "runtime/core/signature.hpp"
#include "runtime/reduce/kernels.hpp"

namespace anyccl::runtime::multi_host {

struct Message {
  bool sends;
  int peer;
  const void* data;
  size_t bytes;
};

// A task runs a call within the host and messages to other hosts side by side. When all have finished, it runs `then`.
struct Task {
  std::optional<Call> local{};  // Its root and its peer are members of the node group, not ranks.
  std::shared_ptr<UnevenParts> local_parts{};
  std::vector<Message> messages{};
  std::function<void()> then{};          // It may throw a mismatch.
  std::shared_ptr<const void> memory{};  // Keeps alive what the messages point to, where `then` does not.
  bool uses_callers_memory = true;       // Otherwise its messages lie in anyccl's own memory, at both ends.
};

// Memory that a communicator's collectives reuse. Its pages cost nothing until a large reduction touches them.
class Scratch {
 public:
  static constexpr size_t kChunkBytes = size_t{4} << 20;  // Reductions go through in chunks of this size.
  static constexpr size_t kPiggybackBytes = size_t{32} << 10;

  struct SignedData {
    Signature signature;
    alignas(64) std::array<std::byte, kPiggybackBytes> data;
  };

  SignedData own;
  SignedData theirs;
  std::array<std::byte, kChunkBytes> partial;
  std::array<std::byte, kChunkBytes> incoming;
};

struct ScheduleContext {
  const Hosts& hosts;
  int rank;
  const CpuKernels& kernels;
  Scratch& scratch;
};

// A schedule refers to the call's buffers and to the scratch memory, and keeps a copy of all else that it needs.
std::vector<Task> schedule_collective(const ScheduleContext& context, const Call& call, const Signature& signature);

// The schedule of a send or a receive whose peer is on another host.
std::vector<Task> schedule_transfer(int rank, const Call& call, const Signature& signature);

}  // namespace anyccl::runtime::multi_host
