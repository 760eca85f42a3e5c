// Prints, as Markdown, how the searches under noise fare in simulation, and how long they take to choose a commit.
#include <chrono>
#include <cstdio>

#include "../tests/release/bisect_simulation.hpp"

namespace {

namespace simulation = anyccl::test::bisect_simulation;

void print_targets() {
  constexpr size_t kTrials = 1000;
  std::puts(
      "| Case | Mean runs | At most | Right | At least | Blames an innocent commit | Lists a false step | Builds "
      "fetched |");
  std::puts("|---|---|---|---|---|---|---|---|");
  for (const simulation::Target& target : simulation::targets()) {
    const simulation::Summary mean = simulation::summarise(target.scenario, kTrials);
    std::printf("| %.*s | %.1f | %.0f | %.1f%% | %.0f%% | %.1f%% | %.1f%% | %.1f |\n",
                static_cast<int>(target.name.size()), target.name.data(), mean.runs, target.most_runs, 100 * mean.right,
                100 * target.least_right, 100 * mean.blamed_innocent, 100 * mean.listed_false_step, mean.fetched);
    std::fflush(stdout);
  }
}

template <class Work>
double milliseconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Times the first search that uses up the budget.
void print_times(const char* name, simulation::Scenario scenario) {
  scenario.candidates = 10'000;
  std::vector<simulation::Observation> results;
  for (uint64_t seed = 0; results.size() < simulation::kBudget; ++seed)
    results = simulation::simulate(scenario, seed).runs;

  const auto search = simulation::search_for(scenario);
  std::vector commits(scenario.candidates + 1, simulation::Availability::remote);
  const double replay = milliseconds_of([&] {
    for (const simulation::Observation& run : results) {
      search->observe(run);
      commits[run.position] = simulation::Availability::local;
    }
    search->advise(commits);
  });
  std::printf("| %s | %.2f | %.2f |\n", name, milliseconds_of([&] { search->advise(commits); }), replay);
}

}  // namespace

int main() {
  print_targets();
  std::puts("\n| 10,000 commits, after 500 runs | Choosing the next (ms) | Replaying the runs (ms) |\n|---|---|---|");
  print_times("flaky", simulation::flaky(0.1, 0.3));
  print_times("metric", simulation::timed({.step = 0.02, .outliers = 0.05, .drift = 0.1}));
}
