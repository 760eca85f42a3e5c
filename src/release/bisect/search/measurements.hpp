// The results of a search by a metric.
#pragma once

#include <map>

#include "release/bisect/search/search.hpp"

namespace anyccl::release::bisect::noisy {

struct Measurement {
  size_t position = 0;
  double value = 0;
};

struct Measurements {
  std::vector<Measurement> runs;  // In their order.
  std::map<size_t, std::vector<double>> by_position;
  bool repeatable = true;  // No commit has given two different values.

  void add(Measurement run) {
    runs.push_back(run);
    std::vector<double>& values = by_position[run.position];
    values.push_back(run.value);
    repeatable &= run.value == values.front();
  }

  // For running two positions by turns.
  size_t in_turn(size_t older, size_t newer) const { return runs.back().position == older ? newer : older; }
};

// The other end than that of the last run.
std::optional<size_t> next_end(const Measurements& measured, std::span<const Availability> commits);

// For a metric without noise, such as a size. Both need results from two positions.
Advice advise_on_equal_values(const Measurements& measured, std::span<const Availability> commits, double confidence);
// Nothing unless the ends differ, and each has repeated its value.
std::optional<Advice> advise_on_exact_values(const Measurements& measured, std::span<const Availability> commits,
                                             double confidence);

}  // namespace anyccl::release::bisect::noisy
