#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runtime/core/failure.hpp"
#include "runtime/node/layout.hpp"

namespace anyccl::runtime {

// Identifies this host. Ranks share a host if they can reach each other's local sockets, which takes the same kernel
// and the same network namespace.
uint64_t host_id();

// Makes the PeerInfo of a rank on this host, with a new nonce.
PeerInfo make_peer_info(int rank, int size, std::string_view backend, std::string_view shared_settings);

// A PeerInfo can carry the start of the error that keeps its rank from taking part.
void set_failure(PeerInfo& info, const Failure& failure);
Failure failure_in(const PeerInfo& info);

// Returns the reason why the two cannot be ranks of one communicator, if there is one.
std::optional<Failure> conflict_between(const PeerInfo& mine, const PeerInfo& theirs);
Failure duplicate_rank(int rank);
// Throws unless `infos` are those of ranks 0, 1, ... of the communicator that `mine` belongs to.
void check_peer_infos(const PeerInfo& mine, const std::vector<PeerInfo>& infos);

// How to run a job on several hosts, for the end of an error message.
extern const char* const kSeveralHostsAdvice;

}  // namespace anyccl::runtime
