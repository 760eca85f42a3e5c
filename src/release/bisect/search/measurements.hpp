// The measurements that a search by a metric has collected.
#pragma once

#include <map>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect::noisy {

struct Measurement {
  size_t position = 0;
  double value = 0;
};

struct Measurements {
  std::vector<Measurement> runs;  // In the order in which they were run.
  std::map<size_t, std::vector<double>> by_position;
  bool repeatable = true;  // No commit has given two different values.

  void add(Measurement run) {
    runs.push_back(run);
    std::vector<double>& values = by_position[run.position];
    values.push_back(run.value);
    repeatable &= run.value == values.front();
  }

  // Returns the one of two positions to run next, so that they alternate.
  size_t in_turn(size_t older, size_t newer) const { return runs.back().position == older ? newer : older; }
};

double median_of(std::vector<double> values);

// A change of less than this share of the difference between the ends is not looked into.
inline constexpr double kSmallestShare = 0.1;
inline constexpr size_t kMostSteps = 8;

// What a search has found out about the whole range.
struct Findings {
  std::vector<Step> steps;  // Only their positions and confidence are filled in.
  bool ends_differ = true;
  double noise = 0;  // The standard deviation of a run: a fraction of its value if `noise_is_relative`.
  bool noise_is_relative = false;
};

// Returns the final belief. It gives the size of each step, says which were reverted, and blames the largest that
// lasts.
Belief explain(const Findings& findings, const Measurements& measured);

// Returns the end of the range to run next, so that the two ends alternate.
std::optional<size_t> next_end(const Measurements& measured, std::span<const Availability> commits);

// A step that was reverted and came back looks like one that lasted, unless a commit in between is run. This returns
// the middle of the longest span from `from` to `to` that has no results, if that is a large part of the whole range.
std::optional<size_t> place_to_look_for_revert(const Measurements& measured, std::span<const Availability> commits,
                                               size_t from, size_t to);

// These two advise on a metric without noise, such as a size. Both need results from two positions.
Advice advise_on_equal_values(const Measurements& measured, std::span<const Availability> commits, double confidence);
// Returns nothing unless the ends differ and each has repeated its value exactly.
std::optional<Advice> advise_on_exact_values(const Measurements& measured, std::span<const Availability> commits,
                                             double confidence);

}  // namespace anyccl::release::bisect::noisy
