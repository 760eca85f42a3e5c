#include <gtest/gtest.h>

#include <bit>
#include <limits>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "bisect_simulation.hpp"

namespace anyccl::test::bisect_simulation {
namespace {

using release::bisect::checked_search;
using release::bisect::flaky_search;
using release::bisect::metric_search;
using release::bisect::plain_search;
using Commits = std::vector<Availability>;
using Kind = Belief::Kind;

constexpr size_t kFullTrials = 1000;

// Only the full sample is large. Any other is its percentage of the default.
size_t trials_of_a_row() {
  const auto percent = base::parse_number<size_t>(base::environment("ANYCCL_TEST_SAMPLE").value_or(""));
  if (percent == 100) return kFullTrials;
  return std::max<size_t>(percent.value_or(100) * 40 / 100, 2);
}

// The full sample must meet the target as it stands. A smaller one is allowed its sampling error.
void expect_met(const Target& target, size_t trials) {
  SCOPED_TRACE(target.name);
  const Summary mean = summarise(target.scenario, trials);
  const double error = trials >= kFullTrials ? 0 : 1 / std::sqrt(static_cast<double>(trials));
  EXPECT_EQ(mean.broke_rule, 0);
  EXPECT_LE(mean.runs, target.most_runs * (1 + 1.5 * error));
  EXPECT_GE(mean.right, target.least_right - 0.75 * error);
  if (trials >= kFullTrials && target.scenario.truth != Kind::gradual) {
    EXPECT_LE(mean.fetched, kMostFetched);
  }
  if (target.scenario.truth != Kind::change) {
    EXPECT_LT(mean.blamed_innocent, kMostBlamedWithoutChange + 0.75 * error);
  }
}

void expect_all_met(const std::vector<Target>& cases) {
  for (const Target& target : cases) expect_met(target, std::max<size_t>(trials_of_a_row() / 5, 2));
}

struct Ending {
  Belief belief;
  std::vector<size_t> tested;
};

// Runs a search without noise. `commits` may be changed by `result`.
Ending finish(SearchStrategy& search, Commits& commits, const std::function<double(size_t)>& result) {
  Ending ending;
  while (ending.tested.size() < kBudget) {
    const Advice advice = search.advise(commits);
    ending.belief = advice.belief;
    if (!advice.next) return ending;
    EXPECT_TRUE(can_be_tested(commits.at(*advice.next)));
    commits[*advice.next] = Availability::local;
    ending.tested.push_back(*advice.next);
    search.observe({*advice.next, result(*advice.next)});
  }
  ADD_FAILURE() << "the search did not end";
  return ending;
}

void expect_change(const Belief& belief, size_t first, size_t last) {
  EXPECT_EQ(belief.kind, Kind::change);
  EXPECT_EQ(belief.first, first);
  EXPECT_EQ(belief.last, last);
}

// Each row is a test of its own, because all of them together can outlast a test's time limit on a busy machine.
class BisectSearchTarget : public testing::TestWithParam<size_t> {};

TEST_P(BisectSearchTarget, IsMet) { expect_met(targets().at(GetParam()), trials_of_a_row()); }

INSTANTIATE_TEST_SUITE_P(, BisectSearchTarget, testing::Range<size_t>(0, targets().size()));

TEST(BisectSearch, FlakyAtOtherRates) {
  expect_all_met({
      {"deterministic", flaky(0, 1), 20, 1},
      {"always fails after", flaky(0.5, 1), 80, 0.93},
      {"never fails", flaky(0, 0), 100, 1},
      {"always fails", flaky(1, 1), 100, 1},
      {"2% throughout", flaky(0.02, 0.02), 250, 0.8},
      {"50% throughout", flaky(0.5, 0.5), 250, 0.8},
      {"reversed", flaky(1, 0), 30, 1},
      {"reversed and flaky", flaky(0.5, 0.02), 120, 0.95},
      {"16 commits", over(16, flaky(0.02, 0.3)), 120, 0.95},
      {"one commit", over(1, flaky(0, 0.3)), 60, 0.95},
      {"one commit, unchanged", over(1, flaky(0.15, 0.15)), 250, 0.8},
      {"gaps", with_gaps(flaky(0, 0.3)), 100, 0.95},
  });
}

TEST(BisectSearch, MetricOfAnyShape) {
  expect_all_met({
      {"a throughput", timed({.step = -0.1, .outliers = 0.05, .outlier_factor = 0.5}), 25, 0.95},
      {"ten times slower", timed({.step = 9, .noise = 0.001}), 17, 0.99},
      {"20% noise", timed({.step = 0.3, .noise = 0.2}), 100, 0.93},
      {"outliers like the step", timed({.step = 1, .outliers = 0.05}), 20, 0.95},
      {"tiny, around zero", timed({.step = 0.1, .outliers = 0.05, .offset = -105, .unit = 1e-9}), 27, 0.95},
      {"rounded", timed({.step = 0.1, .rounding = 10}), 35, 0.95},
      {"rounded, unchanged", timed({.rounding = 10}), 200, 0.8},
      {"a size", timed({.step = 1e-7, .noise = 0}), 15, 1},
      {"a size, unchanged", timed({.noise = 0}), 8, 1},
      {"16 commits", over(16, timed({.step = 0.05})), 45, 0.95},
      {"one commit", over(1, timed({.step = 0.05})), 35, 0.95},
      {"one commit, unchanged", over(1, timed({})), 250, 0.8},
      {"gaps", with_gaps(timed({.step = 0.1, .outliers = 0.05})), 25, 0.95},
      {"two steps, of which one is enough", blaming_any(twice(timed({.step = 0.05}))), 120, 0.9},
      {"two steps in a size", twice(timed({.step = 0.05, .noise = 0})), 26, 1},
      {"a step on top of a drift", drifting(0.1, {.step = 0.2}), 80, 0.9},
      {"a drift over 16 commits", over(16, drifting(0.3)), 150, 0.9},
  });
}

TEST(BisectSearch, MetricOnAMovingMachine) {
  expect_all_met({
      {"against the step", timed({.step = 0.1, .outliers = 0.05, .drift = -0.1, .drift_runs = 50}), 80, 0.9},
      {"on and on", timed({.step = 0.1, .outliers = 0.05, .drift = 0.1, .drift_runs = 25, .drift_goes_on = true}), 80,
       0.9},
      {"a walk", timed({.step = 0.1, .outliers = 0.05, .drift = 0.1, .drift_runs = 25, .drift_is_walk = true}), 80,
       0.9},
      {"far above the noise", timed({.step = 0.1, .noise = 0.001, .drift = 0.1, .drift_runs = 50}), 80, 0.9},
      {"a drift alone", timed({.outliers = 0.05, .drift = 0.1, .drift_runs = 25}), 250, 0.8},
      {"a walk alone", timed({.drift = 0.1, .drift_is_walk = true}), 250, 0.8},
      {"a shift like the step", timed({.step = 0.1, .shift = 0.1}), 40, 0.95},
      {"a shift that undoes the step", timed({.step = 0.1, .shift = -0.1}), 40, 0.95},
      {"a shift alone", timed({.shift = 0.1}), 250, 0.8},
  });
}

TEST(BisectSearch, AnUnfinishedSearchIsNotOverconfident) {
  const size_t trials = trials_of_a_row();
  for (const auto& [scenario, budget] : {std::pair(flaky(0.02, 0.3), size_t{80}), {timed({.step = 0.05}), 25}}) {
    const Summary mean = summarise(scenario, trials, 0, budget);
    EXPECT_GE(mean.holds, mean.confidence - 0.03 - 1 / std::sqrt(static_cast<double>(trials)));
  }
}

TEST(BisectSearch, ReportsTheLevelsAndIgnoresWhatIsNoNumber) {
  const auto search = metric_search(kConfidence);
  search->observe({3, std::numeric_limits<double>::quiet_NaN()});
  search->observe({4, std::numeric_limits<double>::infinity()});
  Commits commits(20, Availability::remote);
  const Belief belief = finish(*search, commits, [](size_t position) { return position < 7 ? 0 : -4096; }).belief;
  expect_change(belief, 7, 7);
  EXPECT_EQ(belief.before, 0);
  EXPECT_EQ(belief.after, -4096);
}

TEST(BisectSearch, ASizeThatGrowsEverywhereIsBlamedOnItsLeap) {
  Commits commits(200, Availability::remote);
  const auto size = [](size_t position) { return static_cast<double>(position * 100 + (position < 77 ? 0 : 50'000)); };
  expect_change(finish(*metric_search(kConfidence), commits, size).belief, 77, 77);
}

TEST(BisectSearch, ASizeThatGrowsEvenlyIsADrift) {
  for (const size_t count : {5U, 9U, 12U, 65U, 1000U}) {
    Commits commits(count, Availability::remote);
    const auto size = [](size_t position) { return static_cast<double>(100 + position); };
    const Belief belief = finish(*metric_search(kConfidence), commits, size).belief;
    EXPECT_EQ(belief.kind, Kind::gradual) << count;
    EXPECT_EQ(belief.at_old_end, 100);
    EXPECT_EQ(belief.at_new_end, size(count - 1));
  }
}

TEST(BisectSearch, AReplayFindsTheSameSteps) {
  const Scenario scenario = twice(timed({.step = 0.1}));
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const Trial trial = simulate(scenario, seed);
    const auto resumed = search_for(scenario);
    for (const Observation& run : trial.runs) resumed->observe(run);
    const Advice advice = resumed->advise(Commits(scenario.candidates + 1, Availability::remote));
    EXPECT_FALSE(advice.next) << seed;
    EXPECT_TRUE(std::ranges::equal(advice.belief.steps, trial.belief.steps, {}, &Step::last, &Step::last)) << seed;
  }
}

// Runs the checked search over 64 commits. `failure` gets the run's number and position, and returns "" for a pass.
Ending finish_checked(const std::function<std::string(size_t, size_t)>& failure, bool finds_fix = false) {
  const auto search = checked_search(kConfidence);
  const Commits commits(65, Availability::local);
  Ending ending;
  Advice advice = search->advise(commits);
  for (; advice.next && ending.tested.size() < kBudget; advice = search->advise(commits)) {
    const std::string how = failure(ending.tested.size(), *advice.next);
    search->observe({*advice.next, how.empty() == finds_fix ? 1.0 : 0.0, how});
    ending.tested.push_back(*advice.next);
  }
  EXPECT_FALSE(advice.next);
  ending.belief = advice.belief;
  return ending;
}

TEST(BisectSearch, ConfirmingCostsTwoRuns) {
  for (size_t culprit = 1; culprit <= 64; ++culprit) {
    for (const bool finds_fix : {false, true}) {
      const auto test = [&](size_t, size_t position) { return (position >= culprit) != finds_fix ? "1" : ""; };
      const Ending ending = finish_checked(test, finds_fix);
      expect_change(ending.belief, culprit, culprit);
      ASSERT_EQ(ending.tested.size(), 2U + 6 + 2);
      EXPECT_EQ(ending.tested[finds_fix ? 9 : 8], culprit - 1);
      EXPECT_EQ(ending.tested[finds_fix ? 8 : 9], culprit);
    }
  }
}

TEST(BisectSearch, NoFaultOfTheMachineGetsAnotherCommitBlamed) {
  for (size_t culprit = 1; culprit <= 64; culprit += 3) {
    for (size_t from = 0; from < 10; ++from) {
      for (const size_t length : {size_t{1}, size_t{2}, size_t{4}, kBudget}) {
        for (const char* fault : {"1", "2"}) {
          SCOPED_TRACE(base::concat("culprit ", culprit, ", ", length, " runs from ", from, " exit with ", fault));
          const Belief belief = finish_checked([&](size_t run, size_t position) {
                                  return run >= from && run < from + length ? fault : position >= culprit ? "1" : "";
                                }).belief;
          EXPECT_TRUE(belief.kind != Kind::change || (belief.first <= culprit && culprit <= belief.last));
          // One accident, once the good end has passed, must not even keep the culprit from being found.
          if (length == 1 && from > 0) expect_change(belief, culprit, culprit);
        }
      }
    }
  }
}

TEST(BisectSearch, AStretchThatFailsInAnotherWayIsNotBlamed) {
  for (size_t first = 1; first < 64; ++first) {
    const size_t last = std::min<size_t>(first + 8, 63);
    const Belief belief = finish_checked([&](size_t, size_t position) {
                            return position >= first && position <= last ? "127" : position >= 50 ? "1" : "";
                          }).belief;
    const bool hides_culprit = first <= 50 && last >= 49;
    expect_change(belief, hides_culprit ? first : 50, hides_culprit ? last + 1 : 50);
  }
}

TEST(BisectSearch, AReplayGivesTheSameAdvice) {
  for (const Scenario& scenario : {flaky(0.02, 0.3), timed({.step = 0.05, .outliers = 0.05})}) {
    const auto resumed = search_for(scenario);
    const Trial trial = simulate(scenario, 1, 30);
    for (const Observation& run : trial.runs) resumed->observe(run);
    const Belief& first = trial.belief;
    const Belief second = resumed->advise(Commits(scenario.candidates + 1, Availability::remote)).belief;
    EXPECT_EQ(std::tuple(first.kind, first.first, first.last, first.confidence),
              std::tuple(second.kind, second.first, second.last, second.confidence));
  }
}

// The flaky search, the metric's for exact values, and the metric's filter.
class BisectUnderNoise : public testing::TestWithParam<std::string_view> {
 protected:
  double result(bool changed) { return (changed ? 1 : 0) + (GetParam() == "timed" ? 0.01 * random_.normal() : 0); }

  Ending find(size_t culprit, Commits commits) {
    return finish(*search, commits, [&](size_t position) { return result(position >= culprit); });
  }

  std::unique_ptr<SearchStrategy> search =
      GetParam() == "flaky" ? flaky_search(kConfidence) : metric_search(kConfidence);

 private:
  Random random_{1};
};

TEST_P(BisectUnderNoise, BeginsWithTheOutermostBuilds) {
  Commits commits(30, Availability::remote);
  commits[0] = commits[29] = Availability::absent;
  commits[15] = Availability::local;
  const Ending ending = find(9, commits);
  EXPECT_EQ(ending.tested.at(0), 1U);
  EXPECT_EQ(ending.tested.at(1), 28U);
  expect_change(ending.belief, 9, 9);
  EXPECT_GE(ending.belief.confidence, kConfidence);
}

TEST_P(BisectUnderNoise, AGapBesideTheCulpritGivesARange) {
  Commits commits(30, Availability::remote);
  commits[10] = commits[12] = Availability::absent;
  commits[11] = Availability::unusable;
  expect_change(find(11, commits).belief, 10, 13);
}

TEST_P(BisectUnderNoise, FewerThanTwoBuildsGiveNothing) {
  for (const Commits& commits : {Commits(2, Availability::absent), {Availability::absent, Availability::remote}}) {
    const Advice advice = search->advise(commits);
    EXPECT_FALSE(advice.next);
    EXPECT_EQ(advice.belief.kind, Kind::no_change);
    EXPECT_EQ(advice.belief.confidence, 0);
  }
}

TEST_P(BisectUnderNoise, ATestedBuildMayBecomeUnusable) {
  Commits commits(30, Availability::remote);
  const Belief belief = finish(*search, commits, [&](size_t position) {
                          if (position == 0 || position == 12) commits[position] = Availability::unusable;
                          return result(position >= 12);
                        }).belief;
  EXPECT_EQ(belief.kind, Kind::change);
  EXPECT_EQ(belief.first, 12U);
  EXPECT_LE(belief.last, 13U);
  EXPECT_FALSE(search->advise(Commits(30, Availability::unusable)).next);
}

TEST_P(BisectUnderNoise, AnEndMayTurnUpLater) {
  Commits commits(30, Availability::remote);
  commits[0] = commits[1] = Availability::absent;
  const auto turning_up = [&](size_t position) {
    if (position == 29 && commits[0] == Availability::absent) commits[0] = commits[1] = Availability::remote;
    return result(position >= 1);
  };
  expect_change(finish(*search, commits, turning_up).belief, 1, 1);
}

INSTANTIATE_TEST_SUITE_P(Searches, BisectUnderNoise, testing::Values("flaky", "exact", "timed"),
                         [](const auto& test) { return std::string(test.param); });

TEST(BisectSearch, PlainNeedsFewRunsWhateverIsAtHand) {
  Random random(1);
  for (size_t trial = 0; trial < 25 * trials_of_a_row(); ++trial) {
    const size_t candidates = 1 + random.below(trial % 2 == 0 ? 20 : 300);
    const size_t culprit = 1 + random.below(candidates);
    const double share_local = random.uniform() * random.uniform();
    Commits commits(candidates + 1);
    for (Availability& each : commits) each = random.chance(share_local) ? Availability::local : Availability::remote;
    const Ending ending = finish(*plain_search(), commits, [&](size_t position) { return position >= culprit; });
    expect_change(ending.belief, culprit, culprit);
    ASSERT_LE(ending.tested.size(), static_cast<size_t>(std::bit_width(candidates - 1)) + 2) << "trial " << trial;
  }
}

TEST(BisectSearch, PlainGivesExactlyTheRangeOfAGap) {
  Random random(2);
  for (size_t trial = 0; trial < 25 * trials_of_a_row(); ++trial) {
    const size_t candidates = 1 + random.below(60);
    const size_t culprit = 1 + random.below(candidates);
    Commits commits(candidates + 1, Availability::remote);
    for (size_t position = 1; position < candidates; ++position) {
      commits[position] = static_cast<Availability>(random.below(4));
    }
    size_t first = culprit;
    size_t last = culprit;
    while (!can_be_tested(commits[first - 1])) --first;
    while (!can_be_tested(commits[last])) ++last;
    const auto result = [&](size_t position) { return position >= culprit; };
    expect_change(finish(*plain_search(), commits, result).belief, first, last);
  }
}

}  // namespace
}  // namespace anyccl::test::bisect_simulation
