// Whether one library is slower than another, from times taken in pairs. No I/O.
#pragma once

#include <cstdint>
#include <vector>

namespace anyccl::cli::bench {

// With its 95% interval.
struct Ratio {
  double estimate;
  double low;
  double high;
  bool is_past_limit;  // Surely, even given how many ratios were looked at.
};

enum class Verdict : uint8_t { slower, not_slower, undecided };

struct Comparison {
  std::vector<Ratio> rows;
  Ratio overall;  // Of the rows' geometric mean.
  Verdict verdict;
};

// With fewer, no result could be sure enough.
inline constexpr int kFewestRounds = 8;

// `ratios[row][round]` is the new time over the old. If the new is in truth no slower than `limit` times the old, then
// `looks` calls on more and more rounds together say "slower" with a probability of at most 2.5%.
Comparison compare_ratios(const std::vector<std::vector<double>>& ratios, double limit, int looks);

}  // namespace anyccl::cli::bench
