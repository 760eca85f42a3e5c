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

// Returns the end of the range to run next, so that the two ends alternate.
std::optional<size_t> next_end(const Measurements& measured, std::span<const Availability> commits);

// These two advise on a metric without noise, such as a size. Both need results from two positions.
Advice advise_on_equal_values(const Measurements& measured, std::span<const Availability> commits, double confidence);
// Returns nothing unless the ends differ and each has repeated its value exactly.
std::optional<Advice> advise_on_exact_values(const Measurements& measured, std::span<const Availability> commits,
                                             double confidence);

}  // namespace anyccl::release::bisect::noisy
