// How the ranks of one host form their team. The first to arrive listens on a socket named after the job, creates the
// shared memory, and hands its descriptor to the others. It stops listening before anybody returns, so the same name
// can serve the next communicator. Both ends check that the other belongs to the same user.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/team/team.hpp"

namespace anyccl::runtime {

struct Meeting {
  std::string key;  // Shared by the ranks of this team, and by nobody else.
  uint64_t id;      // Of the communicator. The first to arrive decides.
  Card card;
  std::vector<int> ranks;  // On this host, ascending.
  Patience patience;
  size_t payload_bytes = 0;

  // When the ranks come from another team, the new one shares its arena, and a death is noticed before the rank joins.
  const Team* parent = nullptr;
  std::vector<size_t> parent_members{};  // One for each of `ranks`.
};

// Returns when all of `ranks` have joined.
std::shared_ptr<Team> meet(const Meeting& meeting);

// Throws if one host cannot have that many ranks.
void check_team_size(size_t ranks);

std::string meeting_socket_name(const std::string& key);

}  // namespace anyccl::runtime
