#include "runtime/api/derive.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "runtime/api/combine.hpp"
#include "runtime/rendezvous/card.hpp"
#include "runtime/rendezvous/folder.hpp"
#include "runtime/team/survivors.hpp"

namespace anyccl::runtime {
namespace {

// The meeting of those of `ranks`, given as ranks of `parent` in their new order, that are on this host.
Meeting meeting_within(const Communicator& parent, uint64_t id, const Card& mine, const std::vector<int>& ranks) {
  const Team& team = parent.team();
  Meeting meeting{base::concat("communicator ", id, " on ", team.card().host), id, mine, {}, team.patience(), 0, &team};
  meeting.card.host = team.card().host;
  meeting.card.job_rank = team.card().job_rank;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const std::optional<size_t> member = team.member_of(ranks[rank])) {
      meeting.ranks.push_back(static_cast<int>(rank));
      meeting.parent_members.push_back(*member);
    }
  }
  meeting.payload_bytes = parent.recipe()->payload_bytes(meeting.ranks.size());
  return meeting;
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
  Team& team = parent.team();
  if (!team.is_whole()) {
    fail(ANYCCL_UNSUPPORTED,
         "comm_shrink: ranks on several hosts cannot agree by themselves on who is left; name the excluded ranks");
  }
  const MemberSet survivors = agree_on_survivors(team);
  if (!survivors.contains(team.me())) {
    throw Failure(
        ANYCCL_ABORTED,
        base::concat("comm_shrink: rank ", parent.rank(), " came late, and the others have gone on without it"),
        {parent.rank()});
  }
  std::vector<int> ranks;
  survivors.for_each([&](size_t member) { ranks.push_back(team.rank_of(member)); });
  return ranks;
}

}  // namespace

std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key) {
  struct Wish {
    int32_t color;
    int32_t key;
    int64_t rank;
    uint64_t nonce;
  };
  const Communicator::Turn turn(parent);
  parent.team().throw_if_faulted();
  const Wish mine{color, key, parent.rank(), base::random_token()};
  std::vector<Wish> wishes(static_cast<size_t>(parent.size()));
  exchange_bytes(parent.backend(), &mine, wishes.data(), sizeof mine, parent.size());
  if (color == ANYCCL_NO_COLOR) {
    parent.backend().split(nullptr, color, {});
    return nullptr;
  }

  std::erase_if(wishes, [&](const Wish& wish) { return wish.color != color; });
  std::ranges::sort(wishes, {}, [](const Wish& wish) { return std::pair(wish.key, wish.rank); });
  std::vector<int> ranks;
  ranks.reserve(wishes.size());
  for (const Wish& wish : wishes) ranks.push_back(static_cast<int>(wish.rank));
  Card card = parent.team().card();
  card.rank = position_of(parent.rank(), ranks);
  card.size = static_cast<int>(ranks.size());
  std::unique_ptr<Backend> backend =
      parent.backend().split(meet(meeting_within(parent, wishes[0].nonce, card, ranks)), color, ranks);
  return std::make_unique<Communicator>(combine_if_wanted(*parent.recipe(), std::move(backend)), parent.recipe());
}

// The survivors start afresh, and do not rely on a library that a fault may have left in any state.
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded) {
  const Communicator::Turn turn(parent);
  const std::vector<int> ranks = excluded.empty() ? find_survivors(parent) : all_but(parent, excluded);
  uint64_t id = parent.team().header().id;
  for (const int rank : ranks) id = base::mix(id, static_cast<uint64_t>(rank));

  const auto recipe = std::make_shared<Recipe>(*parent.recipe());
  recipe->settings.nccl_comm = nullptr;
  const Card card = recipe->card(position_of(parent.rank(), ranks), static_cast<int>(ranks.size()));
  const Meeting meeting = meeting_within(parent, id, card, ranks);
  if (meeting.ranks.size() == ranks.size()) return start_on_team(recipe, meet(meeting), nullptr);

  if (!recipe->on_vendor())
    fail(ANYCCL_UNSUPPORTED, "comm_shrink: MPI does not outlive a lost rank, so CPU survivors must share a host");
  if (recipe->settings.rendezvous_dir.empty())
    fail(ANYCCL_UNAVAILABLE, "comm_shrink: survivors on several hosts need ANYCCL_RENDEZVOUS_DIR to meet");
  const std::vector<Card> cards =
      exchange_through_folder(recipe->settings.rendezvous_dir, base::concat("shrink ", id), card, meeting.patience);
  check_roster(card, cards);
  return start_on_team(recipe, meet(meeting), cards.data());
}

}  // namespace anyccl::runtime
