// The bootstrap within a host, which forms a node group. The first rank to arrive becomes the server: it listens on a
// socket named after the job, creates the shared memory, and hands its descriptor to the others. It stops listening
// before any rank returns, so the same name can serve the next communicator. Both ends check that the other belongs to
// the same user.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

struct LocalBootstrap {
  std::string key;  // The ranks of this node group share it, and no others do.
  uint64_t id;      // The communicator's id. That of the first rank to arrive is the one that counts.
  PeerInfo info;
  std::vector<int> ranks;  // The ranks on this host, in ascending order.
  WaitPolicy wait_policy;
  Signature origin;  // The call that is creating the communicator.
  size_t payload_bytes = 0;

  std::shared_ptr<Arena> arena{};  // If the ranks come from another node group, the new one shares its arena.
  // Ranks that come from another communicator know each other's processes, and so can name one that does not answer.
  std::function<std::vector<int>(pid_t)> ranks_in_process = nullptr;
};

// Returns when all of `ranks` have joined.
std::shared_ptr<NodeGroup> join_node_group(const LocalBootstrap& bootstrap);

// Tells the ranks that are waiting under the key, and those that come within kLinger, of the failure in `info`.
void announce_failure_on_host(const std::string& key, const PeerInfo& info);

// The key for one host's part of a communicator whose id the ranks know already.
inline std::string node_key(uint64_t id, uint64_t host) { return base::concat("communicator ", id, " on ", host); }

// Throws if one host cannot have that many ranks.
void check_node_size(size_t ranks);

std::string bootstrap_socket_name(const std::string& key);

}  // namespace anyccl::runtime
