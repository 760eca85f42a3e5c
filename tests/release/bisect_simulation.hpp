// Seeded simulations of flaky tests and noisy benchmarks, which drive the real searches.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <string_view>
#include <utility>
#include <vector>

#include "release/bisect/search/search.hpp"

namespace anyccl::test::bisect_simulation {

using release::bisect::Advice;
using release::bisect::Availability;
using release::bisect::Belief;
using release::bisect::Observation;
using release::bisect::SearchStrategy;
using release::bisect::Step;

inline constexpr size_t kBudget = 500;
inline constexpr double kConfidence = 0.95;

// SplitMix64. The standard library's distributions differ between its implementations.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = next(); }

  size_t below(size_t limit) { return next() % limit; }
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  uint64_t state_;
};

struct Run {
  size_t number = 0;
  size_t position = 0;
  int changes_passed = 0;
  double way = 0;  // How far through the range the position is, from 0 to 1.
};

struct Scenario {
  bool is_metric = false;
  // It may keep state, which it must reset at run 0.
  std::function<double(const Run&, Random&)> result;
  Belief::Kind truth = Belief::Kind::change;
  size_t candidates = 256;
  size_t changes = 1;             // They lie at different commits.
  size_t main_change = SIZE_MAX;  // Which of them, counted from the oldest, must be blamed. By default any may be.
  bool must_list_all = true;
  double absent = 0;    // The share of positions that are known to have no build.
  double unusable = 0;  // The share that turn out to give no result.
};

inline Scenario flaky(double before, double after) {
  const Belief::Kind differing = before < after ? Belief::Kind::change : Belief::Kind::reversed;
  return {.result = [=](const Run& run, Random& random) { return random.chance(run.changes_passed ? after : before); },
          .truth = before == after ? Belief::Kind::no_change : differing};
}

// Changes are relative: 0.1 is 10% more.
struct Timing {
  double step = 0;
  double noise = 0.03;
  double outliers = 0;
  double outlier_factor = 2;
  double drift = 0;  // Over so many runs, after which it ends.
  size_t drift_runs = 80;
  bool drift_goes_on = false;
  bool drift_is_walk = false;  // Then `drift` is its standard deviation after `drift_runs`.
  double shift = 0;            // Of the machine's level, at once, at a random one of the first so many runs.
  size_t shift_within = 20;
  double rounding = 0;  // Of values around 100.
  double offset = 0;
  double unit = 1;
};

inline Scenario timed(const Timing& timing) {
  auto result = [timing, walk = 0.0, shift_at = size_t{0}](const Run& run, Random& random) mutable {
    if (run.number == 0) {
      walk = 0;
      shift_at = 1 + random.below(timing.shift_within);
    }
    const double progress = static_cast<double>(run.number) / static_cast<double>(timing.drift_runs);
    walk += timing.drift * random.normal() / std::sqrt(static_cast<double>(timing.drift_runs));
    const double line = 1 + timing.drift * (timing.drift_goes_on ? progress : std::min(progress, 1.0));
    double value = 100 * (timing.drift_is_walk ? std::exp(walk) : line) * std::pow(1 + timing.step, run.changes_passed);
    value *= 1 + timing.noise * random.normal();
    if (random.chance(timing.outliers)) value *= timing.outlier_factor;
    if (run.number >= shift_at) value *= 1 + timing.shift;
    if (timing.rounding > 0) value = std::round(value / timing.rounding) * timing.rounding;
    return (value + timing.offset) * timing.unit;
  };
  return {
      .is_metric = true, .result = result, .truth = timing.step == 0 ? Belief::Kind::no_change : Belief::Kind::change};
}

inline Scenario over(size_t candidates, Scenario scenario) {
  scenario.candidates = candidates;
  return scenario;
}

inline Scenario twice(Scenario scenario) {
  scenario.changes = 2;
  return scenario;
}

inline Scenario blaming_any(Scenario scenario) {
  scenario.must_list_all = false;
  return scenario;
}

// Multiplies the measurement by a factor that depends on the run.
inline Scenario scaled_by(std::function<double(const Run&)> factor, Scenario scenario) {
  scenario.result = [factor = std::move(factor), result = scenario.result](const Run& run, Random& random) {
    return factor(run) * result(run, random);
  };
  return scenario;
}

// The measurement grows by `growth` in all, evenly over the part of the range between `from` and `to`.
inline Scenario drifting(double growth, const Timing& timing = {}, double from = 0, double to = 1) {
  Scenario scenario = scaled_by(
      [=](const Run& run) { return 1 + growth * std::clamp((run.way - from) / (to - from), 0.0, 1.0); }, timed(timing));
  if (timing.step == 0) scenario.truth = Belief::Kind::gradual;
  return scenario;
}

// The first change slows the test by `undone`, the second reverts that, and the third slows it by `lasting`.
inline Scenario with_revert(double undone, double lasting, const Timing& timing = {}) {
  Scenario scenario = scaled_by(
      [=](const Run& run) {
        return 1 + (run.changes_passed == 1 ? undone : run.changes_passed == 3 ? lasting : 0);
      },
      timed(timing));
  scenario.truth = Belief::Kind::change;
  scenario.changes = 3;
  scenario.main_change = 2;
  return scenario;
}

inline Scenario with_gaps(Scenario scenario) {
  scenario.absent = 0.3;
  scenario.unusable = 0.1;
  return scenario;
}

inline std::unique_ptr<SearchStrategy> search_for(const Scenario& scenario) {
  return (scenario.is_metric ? release::bisect::metric_search : release::bisect::flaky_search)(kConfidence);
}

struct Trial {
  Belief belief;
  bool decided = false;
  bool holds = false;       // Whether the belief is true, decided or not.
  bool broke_rule = false;  // It asked for a build that is not there, or ended on a span that it could have divided.
  bool blames_innocent = false;  // As the culprit. A change that was reverted is innocent.
  bool lists_false_step = false;
  std::vector<Observation> runs;
  size_t fetched = 0;
};

inline Trial simulate(const Scenario& scenario, uint64_t seed, size_t budget = kBudget) {
  Random random(seed);
  std::vector<size_t> culprits(scenario.changes);
  do {
    for (size_t& culprit : culprits) culprit = 1 + random.below(scenario.candidates);
    std::ranges::sort(culprits);
  } while (std::ranges::adjacent_find(culprits) != culprits.end());
  std::vector<Availability> commits(scenario.candidates + 1, Availability::remote);
  std::vector<bool> gives_no_result(commits.size());
  for (size_t position = 1; position < scenario.candidates; ++position) {
    if (random.chance(scenario.absent)) commits[position] = Availability::absent;
    gives_no_result[position] = random.chance(scenario.unusable);
  }

  const auto search = search_for(scenario);
  Trial trial;
  const auto fetch = [&](size_t position) {
    trial.broke_rule |= !can_be_tested(commits.at(position));
    trial.fetched += std::exchange(commits[position], Availability::local) == Availability::remote;
  };
  Advice advice = search->advise(commits);
  for (; advice.next && trial.runs.size() < budget && !trial.broke_rule; advice = search->advise(commits)) {
    const size_t position = *advice.next;
    fetch(position);
    if (gives_no_result[position]) {
      commits[position] = Availability::unusable;
      continue;
    }
    if (!scenario.is_metric) std::ranges::for_each(search->worth_fetching(commits, position), fetch);
    const auto passed = std::ranges::count_if(culprits, [&](size_t culprit) { return culprit <= position; });
    const double way = static_cast<double>(position) / static_cast<double>(scenario.candidates);
    const double value = scenario.result({trial.runs.size(), position, static_cast<int>(passed), way}, random);
    trial.runs.push_back({position, value, !scenario.is_metric && value != 0 ? "failed" : ""});
    search->observe(trial.runs.back());
  }

  const Belief& belief = trial.belief = advice.belief;
  trial.decided = !advice.next;
  trial.holds = belief.kind == scenario.truth;
  if (scenario.truth != Belief::Kind::change) culprits.clear();
  const auto covers = [](const auto& span, size_t culprit) { return span.first <= culprit && culprit <= span.last; };
  const auto is_guilty = [&](const auto& span) {
    return std::ranges::any_of(culprits, [&](size_t culprit) { return covers(span, culprit); });
  };
  trial.lists_false_step = !std::ranges::all_of(belief.steps, is_guilty);
  if (belief.kind != Belief::Kind::change) return trial;
  const bool has_main_change = scenario.main_change < culprits.size();
  const bool blames_rightly = has_main_change ? covers(belief, culprits[scenario.main_change]) : is_guilty(belief);
  trial.blames_innocent = trial.decided && !blames_rightly;
  trial.holds &= blames_rightly && !trial.lists_false_step;
  if (!has_main_change && culprits.size() > 1 && scenario.must_list_all) {
    for (const size_t culprit : culprits)
      trial.holds &= std::ranges::any_of(belief.steps, [&](const Step& step) { return covers(step, culprit); });
  }
  for (size_t position = belief.first; trial.decided && position < belief.last; ++position) {
    trial.broke_rule |= can_be_tested(commits[position]);
  }
  return trial;
}

// Means over the trials.
struct Summary {
  double runs = 0;
  double fetched = 0;
  double right = 0;
  double blamed_innocent = 0;
  double listed_false_step = 0;
  double undecided = 0;
  double broke_rule = 0;
  double confidence = 0;
  double holds = 0;
};

inline Summary summarise(const Scenario& scenario, size_t trials, uint64_t first_seed = 0, size_t budget = kBudget) {
  Summary mean;
  for (size_t i = 0; i < trials; ++i) {
    const Trial trial = simulate(scenario, first_seed + i, budget);
    mean.runs += static_cast<double>(trial.runs.size());
    mean.fetched += static_cast<double>(trial.fetched);
    mean.right += trial.decided && trial.holds;
    mean.blamed_innocent += trial.blames_innocent;
    mean.listed_false_step += trial.lists_false_step;
    mean.undecided += !trial.decided;
    mean.broke_rule += trial.broke_rule;
    mean.confidence += trial.belief.confidence;
    mean.holds += trial.holds;
  }
  for (double* sum : {&mean.runs, &mean.fetched, &mean.right, &mean.blamed_innocent, &mean.listed_false_step,
                      &mean.undecided, &mean.broke_rule, &mean.confidence, &mean.holds}) {
    *sum /= static_cast<double>(trials);
  }
  return mean;
}

// What the searches promise over 256 commits.
struct Target {
  std::string_view name;
  Scenario scenario;
  double most_runs = kBudget;
  double least_right = 0;
};

// A drift may need more builds, because all its parts are looked into.
inline constexpr double kMostFetched = 20;
inline constexpr double kMostBlamedWithoutChange = 0.05;

inline std::vector<Target> targets() {
  return {
      {"fails 0% before, 30% after", flaky(0, 0.3), 95, 0.95},
      {"fails 2% before, 30% after", flaky(0.02, 0.3), 150, 0.95},
      {"5% slower, 3% noise", timed({.step = 0.05}), 60, 0.95},
      {"10% slower, 3% noise, 5% of runs twice as slow", timed({.step = 0.1, .outliers = 0.05}), 25, 0.95},
      {"the same, drifting 10% over 25 runs", timed({.step = 0.1, .outliers = 0.05, .drift = 0.1, .drift_runs = 25}),
       80, 0.9},
      {"the same, drifting 10% over 80 runs", timed({.step = 0.1, .outliers = 0.05, .drift = 0.1}), 80, 0.9},
      {"two steps of 10%, 3% noise", twice(timed({.step = 0.1})), 80, 0.9},
      {"30% slower and reverted, then 10% slower", with_revert(0.3, 0.1), 80, 0.9},
      {"10% slower and reverted, then 10% slower", with_revert(0.1, 0.1), 80, 0.6},
      {"a drift of 10% over all commits", drifting(0.1), kBudget, 0.9},
      {"a drift of 20% over all commits", drifting(0.2), kBudget, 0.9},
      {"a drift of 60% over all commits", drifting(0.6), kBudget, 0.9},
      {"a drift of 20% over a quarter of them", drifting(0.2, {}, 0.3, 0.55), kBudget, 0.9},
      {"nothing changed, fails 15%", flaky(0.15, 0.15), kBudget, 0.8},
      {"nothing changed, 3% noise", timed({}), kBudget, 0.8},
      {"nothing changed, 3% noise, 5% of runs twice as slow", timed({.outliers = 0.05}), kBudget, 0.8},
  };
}

}  // namespace anyccl::test::bisect_simulation
