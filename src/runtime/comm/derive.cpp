#include "runtime/comm/derive.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "runtime/bootstrap/folder.hpp"
#include "runtime/bootstrap/local_bootstrap.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/comm/create.hpp"
#include "runtime/comm/setup_call.hpp"
#include "runtime/node/survivors.hpp"

namespace anyccl::runtime {
namespace {

// The bootstrap among those of `ranks` that are on this host. They are given as ranks of `parent`, in their new order.
LocalBootstrap bootstrap_within(const Communicator& parent, const Signature& origin, uint64_t id, const PeerInfo& mine,
                                const std::vector<int>& ranks) {
  const NodeGroup& node = parent.node();
  LocalBootstrap bootstrap{node_key(id, node.info().host), id, mine, {}, node.wait_policy(), origin, 0, &node};
  bootstrap.info.host = node.info().host;
  bootstrap.info.job_rank = node.info().job_rank;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const std::optional<size_t> member = node.member_of(ranks[rank])) {
      bootstrap.ranks.push_back(static_cast<int>(rank));
      bootstrap.parent_members.push_back(*member);
    }
  }
  bootstrap.payload_bytes = parent.config()->payload_bytes(bootstrap.ranks.size());
  return bootstrap;
}

int position_of(int rank, const std::vector<int>& ranks) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

std::vector<int> all_but(const Communicator& parent, std::span<const int> excluded) {
  for (const int rank : excluded) {
    if (rank < 0 || rank >= parent.size() || rank == parent.rank()) {
      fail(ANYCCL_INVALID_ARGUMENT, "comm_shrink: cannot exclude ", rank, ": it is ",
           rank == parent.rank() ? "the calling rank" : "no rank of this communicator");
    }
  }
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (std::ranges::count(excluded, rank) == 0) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> find_survivors(const Communicator& parent) {
  NodeGroup& node = parent.node();
  if (!node.has_all_ranks()) {
    fail(ANYCCL_UNSUPPORTED,
         "comm_shrink: ranks on several hosts cannot agree by themselves on who is left; name the excluded ranks");
  }
  const MemberSet survivors = agree_on_survivors(node);
  if (!survivors.contains(node.me())) {
    throw Failure(
        ANYCCL_ABORTED,
        base::concat("comm_shrink: rank ", parent.rank(), " came late, and the others have gone on without it"),
        {parent.rank()});
  }
  std::vector<int> ranks;
  survivors.for_each([&](size_t member) { ranks.push_back(node.rank_of(member)); });
  return ranks;
}

}  // namespace

std::unique_ptr<Communicator> split_communicator(Communicator& parent, CallKind kind, int color, int key) {
  struct SplitRequest {
    int32_t color;
    int32_t key;
    int64_t rank;
    uint64_t nonce;
  };
  const Communicator::CallGuard guard(parent);
  const SetupCall call(parent.backend(), {.kind = kind});
  const SplitRequest mine{color, key, parent.rank(), base::random_token()};
  std::vector<SplitRequest> requests(static_cast<size_t>(parent.size()));
  exchange_bytes(parent.backend(), call.signature(), &mine, requests.data(), sizeof mine);
  Backend::Split split{nullptr, color, {}, call.signature()};
  if (color == ANYCCL_NO_COLOR) {
    parent.backend().split(split);
    return nullptr;
  }

  std::erase_if(requests, [&](const SplitRequest& request) { return request.color != color; });
  std::ranges::sort(requests, {}, [](const SplitRequest& request) { return std::pair(request.key, request.rank); });
  for (const SplitRequest& request : requests) split.ranks.push_back(static_cast<int>(request.rank));
  PeerInfo info = parent.node().info();
  info.rank = position_of(parent.rank(), split.ranks);
  info.size = static_cast<int>(split.ranks.size());
  split.node = join_node_group(bootstrap_within(parent, call.signature(), requests[0].nonce, info, split.ranks));
  return std::make_unique<Communicator>(complete_split(*parent.config(), parent.backend().split(split)),
                                        parent.config());
}

// The survivors start afresh, and do not rely on a library that a fault may have left in any state. Not all ranks take
// part, so a shrink is no collective of the parent's and is not in its record. Its signature goes to the new node
// group.
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded) {
  const Communicator::CallGuard guard(parent);
  const std::vector<int> ranks = excluded.empty() ? find_survivors(parent) : all_but(parent, excluded);
  const Signature signature = shrink_signature(ranks);
  uint64_t id = parent.node().header().id;
  for (const int rank : ranks) id = base::mix(id, static_cast<uint64_t>(rank));

  const auto config = std::make_shared<Config>(*parent.config());
  config->settings.nccl_comm = nullptr;
  const PeerInfo info = own_peer_info(*config, position_of(parent.rank(), ranks), static_cast<int>(ranks.size()));
  const LocalBootstrap bootstrap = bootstrap_within(parent, signature, id, info, ranks);
  std::vector<PeerInfo> infos;
  if (bootstrap.ranks.size() < ranks.size()) {
    if (!config->base->capabilities.uses_library)
      fail(ANYCCL_UNSUPPORTED, "comm_shrink: MPI does not outlive a lost rank, so CPU survivors must share a host");
    const std::string& folder = config->settings.rendezvous_dir;
    if (folder.empty())
      fail(ANYCCL_UNAVAILABLE, "comm_shrink: survivors on several hosts need ANYCCL_RENDEZVOUS_DIR to meet");
    infos = exchange_through_folder(folder, base::concat("shrink ", id), info, bootstrap.wait_policy);
    check_peer_infos(info, infos);
  }
  return std::make_unique<Communicator>(create_backend(*config, join_node_group(bootstrap), infos, nullptr), config);
}

}  // namespace anyccl::runtime
