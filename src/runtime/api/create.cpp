#include "runtime/api/create.hpp"

#include <algorithm>
#include <numeric>

#include "base/environment.hpp"
#include "base/hash.hpp"
#include "runtime/backends/shm/shm_backend.hpp"
#include "runtime/backends/shm/tuning.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/reduce/reduce.hpp"
#include "runtime/rendezvous/card.hpp"
#include "runtime/rendezvous/meeting.hpp"

namespace anyccl::runtime {
namespace {

Launch find_place(const Settings& settings) {
  if (settings.size == 0) {
    Launch launch = current_launch();
    launch.job_key += "|id " + settings.id;
    return launch;
  }
  // With an id, the ranks may come from different launchers, whose keys differ.
  Launch place;
  place.rank = settings.rank;
  place.size = settings.size;
  place.job_key =
      settings.id.empty() && place.size > 1 ? current_launch().job_key : explicit_job_key(base::environment);
  if (place.size > 1 && place.job_key.empty() && settings.id.empty()) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "the ranks cannot find each other: with an explicit rank and size, set the `id` option or ANYCCL_JOB_ID");
  }
  place.job_key += "|id " + settings.id;
  return place;
}

std::vector<int> ranks_on_host(const std::vector<Card>& cards, uint64_t host) {
  std::vector<int> ranks;
  for (const Card& card : cards) {
    if (card.host == host) ranks.push_back(card.rank);
  }
  return ranks;
}

std::string team_key(uint64_t nonce, uint64_t host) { return base::concat("communicator ", nonce, " on ", host); }

std::unique_ptr<Communicator> adopt(const Plan& plan) {
  // The ranks learn who shares a host through the adopted communicator itself, at first with a team of one.
  Meeting meeting{"", plan.card, {plan.card.rank}, 0, plan.settings.patience, nullptr};
  std::vector<Card> cards(static_cast<size_t>(plan.card.size));
  exchange_bytes(*vendor::adopt_backend(plan.target, meet(meeting), plan.settings.nccl_comm), &plan.card, cards.data(),
                 sizeof(Card), plan.card.size);
  meeting.key = team_key(cards[0].nonce, plan.card.host);
  meeting.ranks = ranks_on_host(cards, plan.card.host);
  return std::make_unique<Communicator>(vendor::adopt_backend(plan.target, meet(meeting), plan.settings.nccl_comm),
                                        cards[0].nonce);
}

// What a rank tells the others in a split.
struct SplitWish {
  int32_t color;
  int32_t key;
  uint64_t host;
  uint64_t nonce;
};

}  // namespace

Plan make_plan(const Settings& settings) {
  Plan plan{.settings = settings, .place = {}, .target = {}, .tuning_overrides = "", .card = {}};
  if (settings.nccl_comm == nullptr) plan.place = find_place(settings);
  std::string backend = "shm";
  if (settings.backend == BackendKind::vendor) {
    plan.target = vendor::choose_target(settings, plan.place.local_rank.value_or(plan.place.rank));
    backend = plan.target.library->title();
  } else {
    chosen_kernels();
    plan.tuning_overrides = shm::tuning_overrides();
  }
  if (settings.nccl_comm != nullptr)
    std::tie(plan.place.rank, plan.place.size) = vendor::adopted_place(plan.target, settings.nccl_comm);

  plan.card = make_card(plan.place.rank, plan.place.size, backend, plan.tuning_overrides);
  if (settings.backend == BackendKind::vendor && settings.nccl_comm == nullptr && plan.place.rank == 0) {
    plan.card.handle = vendor::make_unique_id(plan.target).bytes;
  }
  return plan;
}

std::unique_ptr<Communicator> create_communicator(const Plan& plan) {
  if (plan.settings.nccl_comm != nullptr) return adopt(plan);
  if (plan.place.spans_hosts()) {
    fail(ANYCCL_UNAVAILABLE, "this job has ", plan.place.size, " ranks, of which ", plan.place.local_size.value_or(0),
         " are on this host: ", kSeveralHostsAdvice);
  }
  check_team_size(static_cast<size_t>(plan.place.size));
  Meeting meeting{plan.place.job_key,     plan.card, std::vector<int>(static_cast<size_t>(plan.place.size)), 0,
                  plan.settings.patience, nullptr};
  std::iota(meeting.ranks.begin(), meeting.ranks.end(), 0);
  if (plan.settings.backend == BackendKind::shm) meeting.payload_bytes = shm::payload_bytes(meeting.ranks.size());
  std::shared_ptr<Team> team = meet(meeting);

  const Card first = team->member(0).card;
  std::unique_ptr<Backend> backend;
  if (plan.settings.backend == BackendKind::shm) {
    backend = shm::make_backend(std::move(team), plan.tuning_overrides);
  } else {
    backend = vendor::connect_backend(plan.target, std::move(team), {first.handle});
  }
  return std::make_unique<Communicator>(std::move(backend), first.nonce);
}

std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key) {
  const Communicator::Turn turn(parent);
  Team& old_team = parent.team();
  old_team.throw_if_faulted();
  const SplitWish mine{color, key, old_team.card().host, base::random_token()};
  std::vector<SplitWish> wishes(static_cast<size_t>(parent.size()));
  exchange_bytes(parent.backend(), &mine, wishes.data(), sizeof mine, parent.size());
  if (color == ANYCCL_NO_COLOR) {
    parent.backend().split(nullptr, color, 0);
    return nullptr;
  }

  std::erase_if(wishes, [&](const SplitWish& wish) { return wish.color != color; });
  std::ranges::stable_sort(wishes, {}, &SplitWish::key);
  const uint64_t nonce = wishes[0].nonce;
  Meeting meeting{team_key(nonce, mine.host), old_team.card(), {}, 0, old_team.patience(), old_team.arena()};
  meeting.card.size = static_cast<int>(wishes.size());
  for (int rank = 0; rank < meeting.card.size; ++rank) {
    const SplitWish& wish = wishes[static_cast<size_t>(rank)];
    if (wish.nonce == mine.nonce) meeting.card.rank = rank;
    if (wish.host == mine.host) meeting.ranks.push_back(rank);
  }
  meeting.payload_bytes = parent.backend().payload_bytes(meeting.ranks.size());
  return std::make_unique<Communicator>(parent.backend().split(meet(meeting), color, meeting.card.rank), nonce);
}

}  // namespace anyccl::runtime
