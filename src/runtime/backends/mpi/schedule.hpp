// What one rank does for a call that spans hosts, as a list of stages. Making a schedule does no I/O.
//
// Every collective begins alike: a round within the host, then an exchange of signatures between the hosts' first
// ranks. So ranks that disagree find out before their schedules part. Small reductions ride along with the signatures.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backends/mpi/hosts.hpp"
#include "runtime/comm/call.hpp"
#include "runtime/reduce/kernels.hpp"

namespace anyccl::runtime::mpi {

struct Message {
  bool sends;
  int peer;
  const void* data;
  size_t bytes;
};

// A call within the host and messages to other hosts, which run side by side; then work on what they brought.
struct Stage {
  std::optional<Call> local{};  // Its root is a member of the team.
  std::shared_ptr<UnevenParts> local_parts{};
  std::vector<Message> messages{};
  std::function<void()> then{};  // Throws a mismatch.
};

// Memory that a communicator's collectives reuse. Its pages cost nothing until a large reduction touches them.
class Scratch {
 public:
  static constexpr size_t kChunkBytes = size_t{4} << 20;  // Reductions go through in chunks of this size.
  static constexpr size_t kRideAlongBytes = size_t{32} << 10;

  struct Packet {
    Signature signature;
    alignas(64) std::array<std::byte, kRideAlongBytes> data;
  };

  Packet own;
  Packet theirs;
  std::array<std::byte, kChunkBytes> partial;
  std::array<std::byte, kChunkBytes> incoming;
};

struct Setting {
  const Hosts& hosts;
  int rank;
  const Kernels& kernels;
  Scratch& scratch;
};

// `signature` is the call's, and must outlive the schedule, as must `call.uneven`.
std::vector<Stage> schedule_collective(const Setting& setting, const Call& call, const Signature& signature);

// For a peer on another host.
std::vector<Stage> schedule_transfer(int rank, const Call& call, const Signature& signature);

}  // namespace anyccl::runtime::mpi
