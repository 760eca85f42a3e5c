#include "runtime/api/combine.hpp"

#include <algorithm>
#include <set>

#include "runtime/backends/direct/direct_backend.hpp"
#include "runtime/backends/hybrid/hybrid_backend.hpp"
#include "runtime/comm/agreement.hpp"
#include "runtime/comm/log.hpp"

namespace anyccl::runtime {
namespace {

struct Wish {
  Combining combining;
  bool deterministic;
  uint64_t gpu;
};

// Rank 0's, since caches may differ.
std::optional<hybrid::Table> stored_table(Agreement& agreement, const hybrid::Setup& setup) {
  return agreement.gather([&]() -> std::optional<hybrid::Table> {
    return agreement.me() == 0 ? hybrid::load_table(setup) : std::nullopt;
  })[0];
}

}  // namespace

std::unique_ptr<Backend> combine_if_wanted(const Recipe& recipe, std::unique_ptr<Backend> backend) {
  if (!backend || !recipe.on_vendor() || recipe.target.gpu == nullptr) return backend;
  Team& team = backend->team();
  Gpu& gpu = *recipe.target.gpu;
  const Settings& settings = recipe.settings;
  const std::shared_ptr<Watchdog> watchdog = static_cast<QueuedBackend&>(*backend).watchdog();
  if (const std::optional<std::string> obstacle = direct::obstacle_for(team)) {
    if (settings.combining == Combining::always) fail(ANYCCL_UNSUPPORTED, *obstacle);
    return backend;
  }

  Agreement agreement(team, "creating the communicator");
  const std::vector<Wish> wishes =
      agreement.gather([&] { return Wish{settings.combining, settings.deterministic, gpu.identity()}; });
  // Graphs with marks deadlock when the ranks that replay them share one CUDA context.
  team.peers().for_each([&](size_t member) {
    if (team.shares_process(member) && wishes[member].gpu == gpu.identity()) watchdog->tracker().mark_replays(false);
  });
  const bool required = std::ranges::count(wishes, Combining::always, &Wish::combining) != 0;
  const bool deterministic = std::ranges::any_of(wishes, &Wish::deterministic);
  if (std::ranges::count(wishes, Combining::never, &Wish::combining) != 0) {
    if (required) fail(ANYCCL_MISMATCH, "ranks disagree on the back end: some ask for hybrid, and some for vendor");
    return backend;
  }
  std::set<uint64_t> gpus;
  for (const Wish& wish : wishes) gpus.insert(wish.gpu);
  const hybrid::Setup setup{gpu.model(), recipe.target.library->title(), team.size(), gpus.size()};
  const std::optional<hybrid::Table> table = stored_table(agreement, setup);
  if (!required && !deterministic && !table) return backend;

  std::unique_ptr<QueuedBackend> kernels;
  try {
    kernels = direct::make_backend(backend->shared_team(), gpu, recipe.tuning_overrides, watchdog);
  } catch (const Failure& failure) {
    // All ranks get here alike. The vendor back end then refuses what `deterministic` forbids it.
    if (required || team.faulted() || failure.status() == ANYCCL_MISMATCH) throw;
    log_line(base::concat("using only the vendor back end: ", failure.what()));
    return backend;
  }
  return std::make_unique<hybrid::HybridBackend>(std::move(backend), std::move(kernels), setup,
                                                 table.value_or(hybrid::Table()), deterministic);
}

}  // namespace anyccl::runtime
