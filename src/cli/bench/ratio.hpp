// Decides whether one library is slower than another, from times that were taken in pairs. It does no I/O.
//
// Each round gives a ratio of the two times. Their logarithms go into Wilcoxon's signed-rank test, which assumes no
// distribution, and the matching Hodges-Lehmann estimate. The risk of a false alarm is divided among the rows, their
// mean, and the times that the caller looks at the result.
#pragma once

#include <cstdint>
#include <vector>

namespace anyccl::cli::bench {

// A ratio of times, with its 95% confidence interval.
struct Ratio {
  double estimate;
  double low;
  double high;
  bool is_past_limit;  // It is significantly above the limit, even allowing for how many ratios were tested.
};

enum class Verdict : uint8_t { slower, not_slower, undecided };

struct Comparison {
  std::vector<Ratio> rows;
  Ratio overall;  // The ratio of the rows' geometric mean.
  Verdict verdict;
};

// With fewer rounds, no result could be significant.
inline constexpr int kFewestRounds = 8;

// `ratios[row][round]` is the new time divided by the old. The caller may call this `looks` times, with more rounds
// each time. If the new library is really no slower than `limit` times the old, the probability that any of those calls
// says "slower" is at most 2.5%.
Comparison compare_ratios(const std::vector<std::vector<double>>& ratios, double limit, int looks);

}  // namespace anyccl::cli::bench
