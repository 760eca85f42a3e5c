#include "runtime/comm/derive.hpp"

#include <algorithm>

#include "runtime/comm/choose.hpp"

namespace anyccl::runtime {

int position_of(int rank, const std::vector<int>& ranks) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

MemberSet members_for(const NodeGroup& parent, const std::vector<int>& ranks) {
  MemberSet members;
  for (const int rank : ranks) {
    if (const std::optional<size_t> member = parent.member_of(rank)) members.add(*member);
  }
  return members;
}

LocalBootstrap bootstrap_within(const Communicator& parent, const Signature& origin, uint64_t id, const PeerInfo& mine,
                                const std::vector<int>& ranks, const CreationCheck& check) {
  const NodeGroup& node = parent.node();
  LocalBootstrap bootstrap{node_key(id, node.info().host), id, mine, {}, node.wait_policy(), origin, 0, node.arena()};
  bootstrap.wait_policy.creation_check = &check;
  bootstrap.info.host = node.info().host;
  bootstrap.info.job_rank = node.info().job_rank;
  bootstrap.info.attempt = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (node.member_of(ranks[rank])) bootstrap.ranks.push_back(static_cast<int>(rank));
  }
  bootstrap.payload_bytes = parent.config()->payload_bytes(bootstrap.ranks.size());
  bootstrap.ranks_in_process = [&node, ranks](pid_t pid) {
    std::vector<int> found;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::optional<size_t> member = node.member_of(ranks[rank]);
      if (member && *member != node.me() && node.arena()->pid_of(node.member(*member).process) == pid)
        found.push_back(static_cast<int>(rank));
    }
    return found;
  };
  return bootstrap;
}

}  // namespace anyccl::runtime
