#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "cli/bench/ratio.hpp"
#include "support/shell.hpp"

namespace anyccl::test {
namespace {

using cli::bench::compare_ratios;
using cli::bench::Comparison;
using cli::bench::Verdict;
using testing::HasSubstr;

// Each run has 3% of noise in each row and 5% in all rows together, and one in twenty is twice as slow.
class NoisyMachine {
 public:
  // Decides as the command does, by adding rounds while the verdict is undecided.
  Comparison compare(const std::vector<double>& truth, double limit) {
    std::vector<std::vector<double>> ratios(truth.size());
    Comparison comparison{};
    for (const size_t rounds : {12U, 24U, 48U}) {
      while (ratios[0].size() < rounds) {
        const double shared = disturbance() / disturbance();
        for (size_t row = 0; row < truth.size(); ++row)
          ratios[row].push_back(truth[row] * shared * noise(0.03) / noise(0.03));
      }
      comparison = compare_ratios(ratios, limit, 3);
      if (comparison.verdict != Verdict::undecided) break;
    }
    return comparison;
  }

  int count_alarms(int trials, const std::vector<double>& truth, double limit) {
    int alarms = 0;
    for (int i = 0; i < trials; ++i) alarms += compare(truth, limit).verdict == Verdict::slower ? 1 : 0;
    return alarms;
  }

 private:
  double noise(double spread) { return std::lognormal_distribution(0.0, spread)(random_); }
  double disturbance() { return noise(0.05) * (std::bernoulli_distribution(0.05)(random_) ? 2 : 1); }

  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): so that a failure repeats.
};

TEST(Versus, ALibraryBesideItselfRarelyRaisesAnAlarm) {
  NoisyMachine machine;
  EXPECT_LT(machine.count_alarms(200, std::vector(4, 1.0), 1), 10);
  EXPECT_EQ(machine.count_alarms(100, std::vector(4, 1.0), 1.05), 0);
}

TEST(Versus, FindsASlowdownOfAllRowsOrOfOne) {
  NoisyMachine machine;
  EXPECT_GE(machine.count_alarms(100, std::vector(4, 1.2), 1.05), 95);
  EXPECT_GE(machine.count_alarms(100, {0.9, 0.9, 0.9, 1.3}, 1.05), 95);
}

TEST(Versus, TheIntervalIsWilcoxons) {
  // For 10 pairs, it leaves out the 8 lowest and the 8 highest of the 55 means.
  std::vector<double> ratios;
  for (int i = 1; i <= 10; ++i) ratios.push_back(std::exp(i));
  const cli::bench::Ratio ratio = compare_ratios({ratios}, 1, 1).overall;
  EXPECT_NEAR(std::log(ratio.estimate), 5.5, 1e-9);
  EXPECT_NEAR(std::log(ratio.low), 3, 1e-9);
  EXPECT_NEAR(std::log(ratio.high), 8, 1e-9);
}

constexpr const char* kVersus = R"sh(cp $FAKES/host-22703/libnccl.so.2 ./-new.so
  versus() { anyccl bench all_reduce --memory host -b 8 -e 64 -f 8 -n 2 --library=./-new.so "$@"; }
  old=$FAKES/host-22703/libnccl.so.2
)sh";

TEST(Versus, ReportsEachRow) {
  const Outcome run =
      shell(std::string(kVersus) + "versus --versus $old --rounds 8 --max-slowdown 1e9 -J out >&2; cat out");
  const nlohmann::json report = nlohmann::json::parse(run.out);
  EXPECT_EQ(report["verdict"], "not-slower");
  EXPECT_EQ(report["rounds"], 8);
  ASSERT_EQ(report["results"].size(), 4);
  for (const nlohmann::json& row : report["results"]) {
    EXPECT_LE(row["ratio_low"], row["ratio"]);
    EXPECT_LE(row["ratio"], row["ratio_high"]);
    EXPECT_GT(row["versus_time_us"], 0);
  }
  EXPECT_THAT(run.errors, HasSubstr("geometric mean"));
}

TEST(Versus, BadInputAndWrongResultsAreNamed) {
  for (const auto& [command, status, phrase] : {std::tuple{"versus --versus absent.so", 1, "the run on absent.so"},
                                                {"FAKE_NCCL_CORRUPT=1 versus --versus $old", 1, "wrong"},
                                                {"versus --versus $old --rounds 3", 2, "--rounds takes 8"},
                                                {"versus --versus $old --max-slowdown=-1", 2, "percentage"},
                                                {"anyccl bench all_reduce --versus $old", 2, "needs --library"}}) {
    const Outcome run = shell(std::string(kVersus) + command);
    EXPECT_EQ(run.status, status) << command;
    EXPECT_THAT(run.errors, HasSubstr(phrase));
  }
}

}  // namespace
}  // namespace anyccl::test
