#include "runtime/comm/split.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "runtime/comm/create.hpp"
#include "runtime/comm/derive.hpp"
#include "runtime/comm/setup_call.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime {
namespace {

struct SplitRequest {
  int32_t color;
  int32_t key;
  int64_t rank;
  uint64_t nonce;
};

// Returns the requests of the ranks that have this rank's colour, in their new order.
std::vector<SplitRequest> exchange_requests(const Communicator& parent, const Signature& signature, int color,
                                            int key) {
  const SplitRequest mine{color, key, parent.rank(), base::random_token()};
  std::vector<SplitRequest> requests(static_cast<size_t>(parent.size()));
  exchange_bytes(parent.backend(), signature, &mine, requests.data(), sizeof mine);
  std::erase_if(requests, [&](const SplitRequest& request) { return request.color != color; });
  std::ranges::sort(requests, {}, [](const SplitRequest& request) { return std::pair(request.key, request.rank); });
  return requests;
}

// Words a failure in the making of the new communicator as a fault of the parent, whose ranks have other numbers.
Failure as_parents_fault(const Communicator& parent, const std::vector<int>& ranks, const Failure& failure) {
  if (failure.ranks().empty()) return creation_fault(parent.rank(), failure);
  std::vector<int> blamed;
  for (const int rank : failure.ranks()) {
    if (in_table(ranks, rank)) blamed.push_back(ranks[static_cast<size_t>(rank)]);
  }
  std::ranges::sort(blamed);
  if (blamed == failure.ranks()) return failure;
  return {
      failure.status(),
      base::concat(failure.what(), "; these are the new communicator's ranks, and the fault lies with the old one's ",
                   name_ranks(blamed)),
      blamed};
}

}  // namespace

// The ranks of one colour cannot tell that those of another are stuck, and a rank that has not joined the new node
// group cannot see its fault. So whatever goes wrong becomes the fault of the parent, which all ranks watch until they
// return.
std::unique_ptr<Communicator> split_communicator(Communicator& parent, CallKind kind, int color, int key) {
  const Communicator::CallGuard guard(parent);
  const SetupCall call(parent.backend(), {.kind = kind});
  NodeGroup& node = parent.node();
  Backend::Split split{nullptr, color, {}, call.signature()};
  const CreationCheck check = [&]() -> std::optional<Failure> {
    const MemberSet lost = node.gone(members_for(node, split.ranks));
    if (node.faulted()) return node.fault();
    return lost.empty() ? std::nullopt : std::optional(lost_fault(node, lost));
  };
  try {
    const std::vector<SplitRequest> requests = exchange_requests(parent, call.signature(), color, key);
    if (color == ANYCCL_NO_COLOR) {
      parent.backend().split(split);
      return nullptr;
    }
    for (const SplitRequest& request : requests) split.ranks.push_back(static_cast<int>(request.rank));
    PeerInfo info = node.info();
    info.rank = position_of(parent.rank(), split.ranks);
    info.size = static_cast<int>(split.ranks.size());
    split.node =
        join_node_group(bootstrap_within(parent, call.signature(), requests[0].nonce, info, split.ranks, check));
    std::unique_ptr<Communicator> child =
        finish_creation(complete_split(*parent.config(), parent.backend().split(split)), parent.config());
    parent.share_channel_with(*child);
    return child;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    if (failure.status() == ANYCCL_UNSUPPORTED) throw;  // All ranks refuse alike, and the parent goes on.
    parent.end_with(check().value_or(as_parents_fault(parent, split.ranks, failure)));
    if (split.node) split.node->raise(node.fault());
    node.throw_fault();
  }
}

}  // namespace anyccl::runtime
