// Who is called slow, in seeded simulations of eight ranks on two hosts whose clocks differ.
#include <gmock/gmock.h>

#include <random>
#include <set>
#include <thread>

#include "runtime/cross_host/job_arrivals.hpp"

namespace anyccl::test {
namespace {

using runtime::LateRanks;

struct SimulatedSteps {
  int steps = 200;
  double noise = 0.03;
  double hiccups = 0;  // The chance that a rank takes twice as long in a step.
  int slow_rank = -1;
  int slow_twin = -1;

  // Each step has 100 ms of work on every rank, and then an all-reduce that ends at nearly the same time on all.
  LateRanks run(uint64_t seed) const {
    std::mt19937_64 random(seed);
    std::normal_distribution<double> normal;
    std::bernoulli_distribution has_hiccup(hiccups);
    runtime::cross_host::JobArrivals job(8);
    double now = 0;
    for (int step = 1; step <= steps; ++step) {
      std::array<double, 8> arrives{};
      for (int rank = 0; rank < 8; ++rank) {
        const double factor = (rank == slow_rank || rank == slow_twin ? 1.05 : 1) * (has_hiccup(random) ? 2 : 1);
        arrives[static_cast<size_t>(rank)] = now + 1e8 * factor * (1 + noise * normal(random));
      }
      now = std::ranges::max(arrives) + 2e6;
      for (const int first : {4, 0}) {
        runtime::cross_host::HostReport report{.ranks = {{.rank = first}}, .arrivals = {{}}};
        for (int rank = first; rank < first + 4; ++rank) {
          const double at = arrives[static_cast<size_t>(rank)];
          const runtime::Timing timing{static_cast<uint64_t>(step), 0, static_cast<int64_t>(at + first * 1e15),
                                       static_cast<uint64_t>(now - at + 1e5 * normal(random))};
          report.arrivals[0].merge(runtime::Arrival::of(rank, timing));
        }
        job.add(report);
        job.add(report);
      }
    }
    return job.late_ranks();
  }

  // Returns the shares of trials in which the slow rank is blamed, and in which another is.
  std::pair<double, double> blame() const {
    constexpr int kTrials = 200;
    int right = 0;
    int wrong = 0;
    for (uint64_t seed = 0; seed < kTrials; ++seed) {
      const LateRanks late = run(seed);
      const auto blames = [&](bool rightly) {
        return std::ranges::any_of(
            late.ranks(), [&](const auto& each) { return each.is_slow != 0 && (each.rank == slow_rank) == rightly; });
      };
      right += blames(true) ? 1 : 0;
      wrong += blames(false) ? 1 : 0;
    }
    std::printf("noise %g, hiccups %g: %d right and %d wrong of %d\n", noise, hiccups, right, wrong, kTrials);
    return {right / double{kTrials}, wrong / double{kTrials}};
  }
};

TEST(Arrivals, ARankThatIsFivePercentSlowerIsFound) {
  for (const double noise : {0.005, 0.03}) {
    const auto [right, wrong] = SimulatedSteps{.noise = noise, .slow_rank = 5}.blame();
    EXPECT_GE(right, 0.95);
    EXPECT_LT(wrong, 0.05);
  }
}

TEST(Arrivals, RanksThatAreLateTogetherAreFound) {
  const LateRanks late = SimulatedSteps{.noise = 0.001, .slow_rank = 5, .slow_twin = 6}.run(0);
  EXPECT_THAT(describe(late), testing::StartsWith("ranks 5, 6 are slow: "));
}

TEST(Arrivals, NobodyIsBlamedForNoiseOrHiccups) {
  for (const SimulatedSteps& job :
       {SimulatedSteps{}, {.noise = 0.3}, {.hiccups = 0.01}, {.steps = 20, .hiccups = 0.05}})
    EXPECT_LT(job.blame().second, 0.05);
}

TEST(Arrivals, TheCostIsTheTimeThatTheOthersWait) {
  const LateRanks late = SimulatedSteps{.noise = 0, .slow_rank = 2}.run(0);
  // A step takes 107 ms, of which the slow rank adds 5.
  EXPECT_THAT(describe(late), testing::ContainsRegex(
                                  "^rank 2 is slow: rank 2 is last in 100% of calls and costs 4.[5-7]% of the time"));
  EXPECT_EQ(describe(SimulatedSteps{.steps = 10}.run(0)), "");
}

TEST(Arrivals, SamplingFollowsTheRateOfCallsAndCoversEveryPlaceInAStep) {
  const auto record = std::make_unique<runtime::TimingRecord>();
  std::set<uint64_t> places;
  size_t samples = 0;
  for (uint64_t sequence = 1; sequence <= 1'000'000; ++sequence) {
    if (!record->samples(sequence)) continue;
    if (record->begin(sequence).level > 4) places.insert(sequence % 8);
    ++samples;
  }
  EXPECT_LT(samples, 1000);
  EXPECT_EQ(places.size(), 8);

  // The program then slows down to a few hundred calls a second at most.
  uint64_t level = UINT64_MAX;
  for (uint64_t sequence = 1'000'001; sequence < 1'002'500 && level > 6; ++sequence) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    if (record->samples(sequence)) level = record->begin(sequence).level;
  }
  EXPECT_LE(level, 6);
}

}  // namespace
}  // namespace anyccl::test
