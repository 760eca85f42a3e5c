#include "runtime/api/create.hpp"

#include <numeric>

#include "base/environment.hpp"
#include "runtime/api/combine.hpp"
#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/mpi/mpi_backend.hpp"
#include "runtime/backends/shm/shm_backend.hpp"
#include "runtime/backends/shm/tuning.hpp"
#include "runtime/backends/vendor/vendor_backend.hpp"
#include "runtime/comm/trace.hpp"
#include "runtime/reduce/reduce.hpp"
#include "runtime/rendezvous/card.hpp"
#include "runtime/rendezvous/folder.hpp"

namespace anyccl::runtime {
namespace {

// All ranks must choose alike, so this looks only at what they have in common.
Exchange choose_exchange(const Settings& settings, const Launch& launch) {
  if (settings.nccl_comm != nullptr) return Exchange::adopted;
  if (settings.mpi_comm != nullptr || settings.backend == BackendKind::mpi) return Exchange::mpi;
  const bool launched = settings.size == 0;
  if ((launched ? launch.size : settings.size) == 1) return Exchange::none;
  const bool mpi_can_help = launched && launch.by_mpi && (launch.spans_hosts() || base::environment("ANYCCL_HOST_ID"));
  if (mpi_can_help && settings.backend == BackendKind::by_hosts) return Exchange::mpi;
  if (settings.all_gather != nullptr) return Exchange::callback;
  if (!settings.rendezvous_dir.empty()) return Exchange::folder;
  if (mpi_can_help) return Exchange::mpi;
  if (launched && launch.spans_hosts()) {
    fail(ANYCCL_UNAVAILABLE, "this job has ", launch.size, " ranks, of which ", launch.local_size.value_or(0),
         " are on this host: ", kSeveralHostsAdvice);
  }
  if (settings.id.empty() && launch.spans_hosts()) {
    fail(ANYCCL_UNAVAILABLE,
         "this job spans hosts, where ranks with an explicit place need ANYCCL_RENDEZVOUS_DIR to meet");
  }
  return Exchange::none;
}

std::string meeting_key(const Settings& settings, const Launch& launch, Exchange exchange) {
  // Ranks with an explicit place and id may come from different launchers, whose keys differ.
  const bool stands_alone = settings.size != 0 && !settings.id.empty();
  std::string job = stands_alone ? explicit_job_key(base::environment) : launch.job_key;
  if (exchange == Exchange::folder && launch.key_is_local && launch.local_size != launch.size) job.clear();
  const bool meets_by_key = exchange == Exchange::folder || (exchange == Exchange::none && settings.size > 1);
  if (meets_by_key && job.empty() && settings.id.empty()) {
    fail(ANYCCL_INVALID_ARGUMENT,
         "nothing tells these ranks from those of another job: set the `id` option or ANYCCL_JOB_ID");
  }
  return job + "|id " + settings.id;
}

std::shared_ptr<const Recipe> make_recipe(const Settings& settings, int local_rank) {
  auto recipe = std::make_shared<Recipe>();
  recipe->settings = settings;
  if (recipe->on_vendor()) {
    recipe->target = vendor::choose_target(settings, local_rank);
    recipe->tuning_overrides = direct::tuning_overrides();
  } else if (settings.backend == BackendKind::direct) {
    recipe->direct_gpu = &direct::choose_gpu(settings.device, local_rank);
    recipe->tuning_overrides = direct::tuning_overrides();
  } else {
    chosen_kernels();
    recipe->tuning_overrides = shm::tuning_overrides();
  }
  return recipe;
}

Plan make_plan(const Settings& settings, const Launch& launch) {
  open_trace();
  Plan plan;
  plan.exchange = choose_exchange(settings, launch);
  plan.key = meeting_key(settings, launch, plan.exchange);
  const bool launched = settings.size == 0;
  std::pair place = launched ? std::pair(launch.rank, launch.size) : std::pair(settings.rank, settings.size);
  plan.recipe = make_recipe(settings, launched ? launch.local_rank.value_or(launch.rank) : settings.rank);

  if (plan.exchange == Exchange::adopted) place = vendor::adopted_place(plan.recipe->target, settings.nccl_comm);
  if (plan.exchange == Exchange::mpi) {
    plan.network = std::make_shared<mpi::Network>(settings.mpi_comm, settings.patience);
    const std::pair in_mpi(plan.network->rank(), plan.network->size());
    if (in_mpi != place && (settings.mpi_comm == nullptr || !launched)) {
      fail(ANYCCL_UNAVAILABLE, "this is rank ", place.first, " of ", place.second, ", but ", plan.network->name(),
           " makes it rank ", in_mpi.first, " of ", in_mpi.second,
           "; start the job with that MPI's mpirun, or set ANYCCL_MPI_MODULE");
    }
    place = in_mpi;
  }
  plan.card = plan.recipe->card(place.first, place.second);
  if (launched && !launch.launcher.empty()) plan.card.job_rank = launch.rank;
  return plan;
}

std::vector<Card> exchange_cards(const Plan& plan) {
  const Settings& settings = plan.recipe->settings;
  if (plan.exchange == Exchange::mpi) return plan.network->all_gather(plan.card, settings.patience);
  if (plan.exchange == Exchange::folder)
    return exchange_through_folder(settings.rendezvous_dir, plan.key, plan.card, settings.patience);
  std::vector<Card> cards(static_cast<size_t>(plan.card.size));
  if (plan.exchange == Exchange::callback) {
    const int result = settings.all_gather(settings.all_gather_context, &plan.card, cards.data(), sizeof(Card));
    if (result != 0) fail(ANYCCL_SYSTEM_ERROR, "the `all_gather` callback returned ", result);
    return cards;
  }
  // Through the adopted communicator itself, at first with a team of one.
  const Meeting alone{"", plan.card.nonce, plan.card, {plan.card.rank}, settings.patience};
  exchange_bytes(*vendor::adopt_backend(plan.recipe->target, meet(alone), settings.nccl_comm), &plan.card, cards.data(),
                 sizeof(Card), plan.card.size);
  return cards;
}

// Of those in `cards` that are on this host.
Meeting meeting_for(const Recipe& recipe, const Card& mine, const std::vector<Card>& cards) {
  const uint64_t id = cards[0].nonce;
  Meeting meeting{base::concat("communicator ", id, " on ", mine.host), id, mine, {}, recipe.settings.patience};
  for (const Card& card : cards) {
    if (card.host == mine.host) meeting.ranks.push_back(card.rank);
  }
  meeting.payload_bytes = recipe.payload_bytes(meeting.ranks.size());
  return meeting;
}

std::unique_ptr<Communicator> create_on_this_host(const Plan& plan) {
  const auto size = static_cast<size_t>(plan.card.size);
  check_team_size(size);
  Meeting meeting{plan.key,
                  plan.card.nonce,
                  plan.card,
                  std::vector<int>(size),
                  plan.recipe->settings.patience,
                  plan.recipe->payload_bytes(size)};
  std::iota(meeting.ranks.begin(), meeting.ranks.end(), 0);
  return start_on_team(plan.recipe, meet(meeting), nullptr);
}

}  // namespace

Card Recipe::card(int rank, int size) const {
  if (on_cpu()) return make_card(rank, size, "cpu", tuning_overrides);
  if (direct_gpu != nullptr) return make_card(rank, size, "direct", "");
  Card card = make_card(rank, size, target.library->title(), "");
  if (rank == 0 && settings.nccl_comm == nullptr) card.handle = vendor::make_unique_id(target).bytes;
  return card;
}

size_t Recipe::payload_bytes(size_t members) const { return on_cpu() ? shm::payload_bytes(members) : 0; }

Plan make_plan(const Settings& settings) { return make_plan(settings, current_launch()); }

Plan make_plan_within_process(Settings settings) {
  settings.rendezvous_dir.clear();
  if (settings.backend == BackendKind::mpi) fail(ANYCCL_UNSUPPORTED, "the mpi back end takes one rank in each process");
  return make_plan(settings, {});
}

std::unique_ptr<Communicator> start_on_team(std::shared_ptr<const Recipe> recipe, std::shared_ptr<Team> team,
                                            const Card* first) {
  std::unique_ptr<Backend> backend;
  if (recipe->on_cpu()) {
    backend = shm::make_backend(std::move(team), recipe->tuning_overrides);
  } else if (recipe->direct_gpu != nullptr) {
    backend = direct::make_backend(team, *recipe->direct_gpu, recipe->tuning_overrides, nullptr);
  } else if (recipe->settings.nccl_comm != nullptr) {
    backend = vendor::adopt_backend(recipe->target, team, recipe->settings.nccl_comm);
  } else {
    const vendor::UniqueId id{(first != nullptr ? *first : team->member(0).card).handle};
    backend = vendor::connect_backend(recipe->target, team, id);
  }
  backend = combine_if_wanted(*recipe, std::move(backend));
  return std::make_unique<Communicator>(std::move(backend), std::move(recipe));
}

std::unique_ptr<Communicator> create_communicator(const Plan& plan) {
  if (plan.exchange == Exchange::none) return create_on_this_host(plan);
  const Recipe& recipe = *plan.recipe;
  const std::vector<Card> cards = exchange_cards(plan);
  check_roster(plan.card, cards);
  const Meeting meeting = meeting_for(recipe, plan.card, cards);
  const bool needs_mpi =
      recipe.settings.backend == BackendKind::mpi || (recipe.on_cpu() && meeting.ranks.size() < cards.size());
  if (!needs_mpi) return start_on_team(plan.recipe, meet(meeting), cards.data());

  if (recipe.settings.backend == BackendKind::shm)
    fail(ANYCCL_UNAVAILABLE, "the ranks are on several hosts, but the back end is set to shm");
  if (!plan.network)
    fail(ANYCCL_UNAVAILABLE,
         "CPU ranks on several hosts need MPI: start the job with mpirun, or set the `mpi_comm` option");
  std::vector<uint64_t> hosts;
  hosts.reserve(cards.size());
  for (const Card& card : cards) hosts.push_back(card.host);
  return std::make_unique<Communicator>(
      mpi::make_backend(shm::make_backend(meet(meeting), recipe.tuning_overrides), plan.network, hosts), plan.recipe);
}

}  // namespace anyccl::runtime
