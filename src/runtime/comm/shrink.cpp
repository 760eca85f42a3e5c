#include "runtime/comm/shrink.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "runtime/bootstrap/failure_files.hpp"
#include "runtime/bootstrap/folder.hpp"
#include "runtime/bootstrap/peer_info.hpp"
#include "runtime/comm/create.hpp"
#include "runtime/comm/derive.hpp"
#include "runtime/node/faults.hpp"
#include "runtime/node/shrink_watch.hpp"
#include "runtime/node/survivors.hpp"

namespace anyccl::runtime {
namespace {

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

void check_possible(const Communicator& parent, const std::vector<int>& ranks, bool named) {
  if (std::ranges::all_of(ranks, [&](int rank) { return parent.node().member_of(rank).has_value(); })) return;
  if (!named) {
    fail(ANYCCL_UNSUPPORTED,
         "comm_shrink: ranks on several hosts cannot agree by themselves on who is left; name the excluded ranks");
  }
  if (!parent.config()->base->capabilities.uses_library)
    fail(ANYCCL_UNSUPPORTED,
         "comm_shrink: the network between hosts does not outlive a lost rank, so CPU survivors must share a host");
  if (parent.config()->settings.rendezvous_dir.empty())
    fail(ANYCCL_UNAVAILABLE, "comm_shrink: survivors on several hosts need ANYCCL_RENDEZVOUS_DIR to meet");
}

// The survivors start afresh, and do not rely on a library that a fault may have left in any state. Not all ranks take
// part, so a shrink is no collective of the parent's and is not in its record. Its signature goes to the new node
// group.
std::unique_ptr<Communicator> create_among(const Communicator& parent, const std::vector<int>& ranks,
                                           ShrinkWatch& watch, const CreationCheck& check) {
  uint64_t id = parent.node().header().id;
  for (const int rank : ranks) id = base::mix(id, static_cast<uint64_t>(rank));
  const auto config = std::make_shared<Config>(*parent.config());
  config->settings.nccl_comm = nullptr;
  const PeerInfo info = own_peer_info(*config, position_of(parent.rank(), ranks), static_cast<int>(ranks.size()));
  std::optional<FailureFiles> other_hosts;
  const CreationCheck on_all_hosts = [&] {
    std::optional<Failure> fault = check();
    return !fault && other_hosts ? other_hosts->failure_elsewhere() : fault;
  };
  const LocalBootstrap bootstrap = bootstrap_within(parent, shrink_signature(ranks), id, info, ranks, on_all_hosts);
  std::shared_ptr<NodeGroup> node;
  try {
    std::vector<PeerInfo> infos;
    if (bootstrap.ranks.size() < ranks.size()) {
      const std::string key = base::concat("shrink ", id);
      other_hosts.emplace(config->settings.rendezvous_dir, key, 0);
      infos = exchange_through_folder(config->settings.rendezvous_dir, key, info, bootstrap.wait_policy);
      check_peer_infos(info, infos);
      config->generation = infos[0].nonce;
    }
    node = join_node_group(bootstrap);
    watch.stop_waiting();
    return finish_creation(create_backend(*config, node, infos, nullptr), config);
  } catch (const std::exception&) {
    const Failure fault = creation_fault(parent.rank(), current_failure());
    if (node) node->raise(fault);
    if (other_hosts) other_hosts->give_up(fault);
    throw;
  }
}

}  // namespace

std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded) {
  const Communicator::CallGuard guard(parent);
  NodeGroup& node = parent.node();
  const bool named = !excluded.empty();
  std::vector<int> ranks = all_but(parent, excluded);
  check_possible(parent, ranks, named);

  ShrinkWatch watch(node, shrink_signature(named ? ranks : std::vector<int>()), members_for(node, ranks));
  // Ranks abort a communicator in order to bring each other to the shrink. So only this rank's own abort ends it.
  const CreationCheck check = [&, aborts = parent.aborts()]() -> std::optional<Failure> {
    if (parent.aborts() != aborts) return aborted_fault(node, "called anyccl_comm_abort during comm_shrink");
    return watch.find_fault();
  };
  try {
    const MemberSet kept = named ? members_for(node, ranks) : agree_on_survivors(node, check);
    if (kept.contains(node.me())) {
      std::erase_if(ranks, [&](int rank) { return !named && !kept.contains(static_cast<size_t>(rank)); });
      watch.keep_only(kept);
      std::unique_ptr<Communicator> survivors = create_among(parent, ranks, watch, check);
      if (!named) note_completed_shrink(node);
      return survivors;
    }
  } catch (const std::exception&) {
    watch.publish_failure(creation_fault(parent.rank(), current_failure()));
    throw;
  }
  throw Failure(
      ANYCCL_ABORTED,
      base::concat("comm_shrink: rank ", parent.rank(), " came late or failed, and the others have gone on without it"),
      {parent.rank()});
}

}  // namespace anyccl::runtime
