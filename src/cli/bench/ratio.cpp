#include "cli/bench/ratio.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace anyccl::cli::bench {
namespace {

// Returns how many of the lowest pairwise means may lie below the true value, with at most this probability of being
// wrong. It comes from the exact tail of Wilcoxon's signed-rank statistic, and is -1 if there are too few rounds.
long signed_rank_bound(size_t rounds, double probability) {
  std::vector<double> chance(rounds * (rounds + 1) / 2 + 1);
  chance[0] = 1;
  for (size_t rank = 1; rank <= rounds; ++rank) {
    for (size_t sum = rank * (rank + 1) / 2 + 1; sum-- > 0;)
      chance[sum] = (chance[sum] + (sum >= rank ? chance[sum - rank] : 0)) / 2;
  }
  std::partial_sum(chance.begin(), chance.end(), chance.begin());
  return std::ranges::upper_bound(chance, probability) - chance.begin() - 1;
}

// Computes the Hodges-Lehmann estimate, which is the median of all pairwise means. A few disturbed runs do not move it.
Ratio estimate_ratio(const std::vector<double>& logarithms, double limit, long interval_bound, long alarm_bound) {
  std::vector<double> means;
  for (size_t i = 0; i < logarithms.size(); ++i) {
    for (size_t k = i; k < logarithms.size(); ++k) means.push_back(std::exp((logarithms[i] + logarithms[k]) / 2));
  }
  std::ranges::sort(means);
  const size_t last = means.size() - 1;
  const auto outer = static_cast<size_t>(std::max(interval_bound, 0L));
  return {std::sqrt(means[last / 2] * means[last - last / 2]), means[outer], means[last - outer],
          alarm_bound >= 0 && means[static_cast<size_t>(alarm_bound)] > limit};
}

}  // namespace

Comparison compare_ratios(const std::vector<std::vector<double>>& ratios, double limit, int looks) {
  constexpr double kTail = 0.025;
  const size_t rounds = ratios.at(0).size();
  const auto rows = static_cast<double>(ratios.size());
  // Half of the risk goes to the mean, and the rows share the rest.
  const double risk = kTail / 2 / looks;
  const long interval_bound = signed_rank_bound(rounds, kTail);
  const long row_bound = signed_rank_bound(rounds, risk / rows);
  Comparison comparison{};
  std::vector<double> means(rounds);
  for (std::vector<double> row : ratios) {
    for (size_t round = 0; round < rounds; ++round) {
      row[round] = std::log(row[round]);
      means[round] += row[round] / rows;
    }
    comparison.rows.push_back(estimate_ratio(row, limit, interval_bound, row_bound));
  }
  comparison.overall = estimate_ratio(means, limit, interval_bound, signed_rank_bound(rounds, risk));
  const bool is_slower =
      comparison.overall.is_past_limit || std::ranges::any_of(comparison.rows, &Ratio::is_past_limit);
  const bool may_be = comparison.overall.high > limit ||
                      std::ranges::any_of(comparison.rows, [&](const Ratio& row) { return row.estimate > limit; });
  comparison.verdict = is_slower ? Verdict::slower : may_be ? Verdict::undecided : Verdict::not_slower;
  return comparison;
}

}  // namespace anyccl::cli::bench
