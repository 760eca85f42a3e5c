// The search for a flaky test, whose failure rate rises at the culprit. It is a Bayesian bisection.
//
// Each run is modelled as a coin flip, with one rate before the culprit and another from the culprit on. Both rates are
// unknown, so they are summed out over a grid of kRates values with the prior in RatePrior. The likelihood of a culprit
// depends only on the counts of outcomes on either side of it. So all positions between two tested commits share one
// hypothesis, and there are further hypotheses for no change and for a fall in the rate.
//
// After each run the posterior is computed again from the counts. conclude() decides whether it is certain enough, and
// otherwise most_informative() chooses the next commit.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect {
namespace noisy {
namespace {

// The rates are evenly spaced in asin(sqrt(rate)), where each step is equally hard to detect.
constexpr size_t kRates = 25;
using ByRate = std::array<double, kRates>;

// The smallest rise that is looked for, in steps of the grid: from 0% to 7%, from 15% to 37%, or from 50% to 75%.
// Locating even that can take most of a usual budget. A somewhat smaller rise is taken for this one, and a much smaller
// one for no change.
constexpr size_t kSmallestRise = 4;
constexpr double kPriorOfSameRate = 0.3;
constexpr double kPriorOfFall = 0.02;
// Many tests never fail before the culprit, and many always fail after it.
constexpr double kPriorOfNever = 0.2;
constexpr double kPriorOfAlways = 0.1;
// A build is prefetched if the outcome that would need it is at least this likely.
constexpr double kChanceWorthFetching = 0.4;

struct RatePrior {
  ByRate rate = {};
  ByRate log_of_rate = {};
  ByRate same = {};
  std::array<ByRate, kRates> rise = {};  // Indexed by the lower rate, and then by the higher.

  RatePrior() {
    for (size_t i = 0; i < kRates; ++i) {
      rate[i] = std::pow(std::sin(std::numbers::pi / 2 * static_cast<double>(i) / (kRates - 1)), 2);
      // log(0) is kept finite, so that multiplying it by a count of 0 gives 0.
      log_of_rate[i] = i == 0 ? -1e6 : std::log(rate[i]);
    }
    for (size_t i = 1; i + 1 < kRates; ++i) same[i] = 1 / std::sqrt(static_cast<double>(i));
    scale_to(same, 0.8);
    same.front() = same.back() = 0.1;
    // Low rates before the culprit are likelier, because a test that people relied on seldom failed.
    ByRate lower = {};
    for (size_t i = 1; i + kSmallestRise < kRates; ++i) lower[i] = std::pow(static_cast<double>(i), -1.4);
    scale_to(lower, 1 - kPriorOfNever);
    lower[0] = kPriorOfNever;
    for (size_t low = 0; low + kSmallestRise < kRates; ++low) {
      for (size_t high = low + kSmallestRise; high < kRates; ++high) {
        rise[low][high] = (high == low + kSmallestRise ? 0.5 : 1) / static_cast<double>(high - low);
      }
      scale_to(rise[low], lower[low] * (1 - kPriorOfAlways));
      rise[low].back() += lower[low] * kPriorOfAlways;
    }
  }

  static void scale_to(ByRate& weights, double total) {
    const double factor = total / std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight *= factor;
  }
};

const RatePrior& rate_prior() {
  static const RatePrior kPrior;
  return kPrior;
}

struct OutcomeCounts {
  double sought = 0;
  double other = 0;

  double rate() const { return sought / (sought + other); }
};

// The likelihood of each rate given some counts, relative to the greatest one so that it does not underflow.
struct RateLikelihood {
  ByRate relative = {};
  double log_of_greatest = 0;

  explicit RateLikelihood(OutcomeCounts tally) {
    const ByRate& logs = rate_prior().log_of_rate;
    for (size_t i = 0; i < kRates; ++i) relative[i] = tally.sought * logs[i] + tally.other * logs[kRates - 1 - i];
    log_of_greatest = std::ranges::max(relative);
    for (double& each : relative) each = each < log_of_greatest - 300 ? 0 : std::exp(each - log_of_greatest);
  }
};

struct RateFit {
  double log_evidence = 0;
  double lower = 0;
  double higher = 0;
};

constexpr double kLeastEvidence = 1e-300;

RateFit fit_rise(const RateLikelihood& lower, const RateLikelihood& higher) {
  const RatePrior& prior = rate_prior();
  double evidence = kLeastEvidence;
  RateFit sums;
  for (size_t low = 0; low < kRates; ++low) {
    if (lower.relative[low] == 0) continue;
    double weight = 0;
    double weighted_rate = 0;
    for (size_t high = low + kSmallestRise; high < kRates; ++high) {
      const double each = prior.rise[low][high] * higher.relative[high];
      weight += each;
      weighted_rate += each * prior.rate[high];
    }
    evidence += lower.relative[low] * weight;
    sums.lower += lower.relative[low] * weight * prior.rate[low];
    sums.higher += lower.relative[low] * weighted_rate;
  }
  return {std::log(evidence) + lower.log_of_greatest + higher.log_of_greatest, sums.lower / evidence,
          sums.higher / evidence};
}

RateFit fit_same_rate(const RateLikelihood& all) {
  const RatePrior& prior = rate_prior();
  double evidence = 0;
  double weighted_rate = 0;
  for (size_t i = 0; i < kRates; ++i) {
    evidence += prior.same[i] * all.relative[i];
    weighted_rate += prior.same[i] * all.relative[i] * prior.rate[i];
  }
  return {std::log(evidence) + all.log_of_greatest, weighted_rate / evidence, weighted_rate / evidence};
}

class FlakySearch : public SearchStrategy {
 public:
  explicit FlakySearch(double confidence) : confidence_(confidence) {}

  void observe(const Observation& run) override {
    OutcomeCounts& tally = tallies_[run.position];
    ++(run.value != 0 ? tally.sought : tally.other);
    if (run.failure.empty()) {
      latest_failures_.clear();
    } else {
      latest_failures_.push_back(run.position);
      seeks_failure_ = run.value != 0;
    }
  }

  Advice advise(std::span<const Availability> commits) override {
    if (const std::optional<Advice> opening = opening_advice(tested(), commits)) return *opening;
    const Posterior odds = posterior();
    auto [belief, is_final] = conclude(odds, commits, confidence_);
    report_observed_rates(belief);
    return {is_final ? confirming_run(belief, commits) : most_informative(odds, commits), belief};
  }

  std::vector<size_t> worth_fetching(std::span<const Availability> commits, size_t position) const override {
    std::vector<Availability> then(commits.begin(), commits.end());
    then[position] = Availability::local;
    const double sought = chance_of_sought(position);
    std::vector<size_t> wanted;
    for (const bool outcome : {sought > 0.5, sought <= 0.5}) {
      if ((outcome ? sought : 1 - sought) < kChanceWorthFetching) continue;
      FlakySearch ahead = *this;
      ahead.observe({position, outcome ? 1.0 : 0.0});
      const std::optional<size_t> next = ahead.advise(then).next;
      if (!next || then[*next] != Availability::remote) continue;
      wanted.push_back(*next);
      then[*next] = Availability::local;
    }
    return wanted;
  }

 private:
  // The posterior ignores the order of the runs, so it would blame a commit for a machine that has just broken. If the
  // search ends on failures, the side that should pass therefore gets up to two runs to show that it still does.
  std::optional<size_t> confirming_run(const Belief& belief, std::span<const Availability> commits) const {
    if (belief.kind != Belief::Kind::change || latest_failures_.empty()) return std::nullopt;
    const size_t passing = seeks_failure_ ? belief.first - 1 : belief.last;
    if (!can_be_tested(commits[passing]) || std::ranges::count(latest_failures_, passing) >= 2) return std::nullopt;
    return passing;
  }

  std::vector<size_t> tested() const {
    std::vector<size_t> positions;
    positions.reserve(tallies_.size());
    for (const auto& [position, tally] : tallies_) positions.push_back(position);
    return positions;
  }

  // Sums the counts of the positions from `from` up to, but not including, `to`.
  OutcomeCounts tally_between(size_t from, size_t to) const {
    OutcomeCounts sum;
    for (auto each = tallies_.lower_bound(from); each != tallies_.end() && each->first < to; ++each) {
      sum.sought += each->second.sought;
      sum.other += each->second.other;
    }
    return sum;
  }

  // This needs results from at least two positions.
  Posterior posterior() const {
    Posterior result;
    result.hypotheses.reserve(2 * tallies_.size());
    // The probabilities are logarithms until they are normalised at the end.
    const auto add = [&](Belief::Kind kind, size_t first, size_t last, double prior, const RateFit& fit) {
      const double before = kind == Belief::Kind::reversed ? fit.higher : fit.lower;
      const double after = kind == Belief::Kind::reversed ? fit.lower : fit.higher;
      result.hypotheses.push_back({kind, first, last, std::log(prior) + fit.log_evidence, Forecast{1 - before, before},
                                   Forecast{1 - after, after}});
    };
    const OutcomeCounts all = tally_between(0, SIZE_MAX);
    add(Belief::Kind::no_change, 0, 0, kPriorOfSameRate, fit_same_rate(RateLikelihood(all)));

    const auto candidates = static_cast<double>(tallies_.rbegin()->first - tallies_.begin()->first);
    OutcomeCounts older;
    for (auto left = tallies_.begin(), right = std::next(left); right != tallies_.end(); left = right++) {
      older.sought += left->second.sought;
      older.other += left->second.other;
      const RateLikelihood before(older);
      const RateLikelihood after({all.sought - older.sought, all.other - older.other});
      const double share = static_cast<double>(right->first - left->first) / candidates;
      add(Belief::Kind::change, left->first + 1, right->first, share * (1 - kPriorOfSameRate - kPriorOfFall),
          fit_rise(before, after));
      add(Belief::Kind::reversed, left->first + 1, right->first, share * kPriorOfFall, fit_rise(after, before));
    }

    const double greatest = std::ranges::max(result.hypotheses, {}, &Hypothesis::probability).probability;
    double total = 0;
    for (Hypothesis& each : result.hypotheses) total += each.probability = std::exp(each.probability - greatest);
    for (Hypothesis& each : result.hypotheses) each.probability /= total;
    return result;
  }

  double chance_of_sought(size_t position) const {
    if (tallies_.size() < 2) return 0.5;
    double chance = 0;
    for (const Hypothesis& each : posterior().hypotheses) {
      const size_t culprits_passed = std::clamp(position + 1, each.first, each.last + 1) - each.first;
      const double is_after = static_cast<double>(culprits_passed) / static_cast<double>(each.last - each.first + 1);
      chance += each.probability * std::lerp(each.old_side[1], each.new_side[1], is_after);
    }
    return chance;
  }

  // Reports the rates that were observed. Unlike the model's estimates they can be checked against the runs, and they
  // are 0 for a test that never failed.
  void report_observed_rates(Belief& belief) const {
    const bool located = belief.kind == Belief::Kind::change;
    belief.at_old_end = tallies_.begin()->second.rate();
    belief.at_new_end = tallies_.rbegin()->second.rate();
    belief.before = located ? tally_between(0, belief.first).rate() : belief.at_old_end;
    belief.after = located ? tally_between(belief.last, SIZE_MAX).rate() : belief.at_new_end;
  }

  double confidence_;
  std::map<size_t, OutcomeCounts> tallies_;
  std::vector<size_t> latest_failures_;  // The positions of the runs since the last one that passed.
  bool seeks_failure_ = true;
};

}  // namespace
}  // namespace noisy

std::unique_ptr<SearchStrategy> flaky_search(double confidence) {
  return std::make_unique<noisy::FlakySearch>(confidence);
}

}  // namespace anyccl::release::bisect
