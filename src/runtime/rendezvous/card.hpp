#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runtime/comm/failure.hpp"
#include "runtime/team/layout.hpp"

namespace anyccl::runtime {

// Ranks share a host if they can reach each other's local sockets: the same kernel and network namespace.
uint64_t host_id();

// A card for this host, with a fresh nonce.
Card make_card(int rank, int size, std::string_view backend, std::string_view shared_settings);

// Why the two cannot be ranks of one communicator, if they cannot.
std::optional<Failure> conflict_between(const Card& mine, const Card& theirs);
Failure duplicate_rank(int rank);
// Throws unless `cards` are those of ranks 0, 1, ... of the communicator that `mine` belongs to.
void check_roster(const Card& mine, const std::vector<Card>& cards);

// How to run a job on several hosts, for the end of an error message.
extern const char* const kSeveralHostsAdvice;

}  // namespace anyccl::runtime
