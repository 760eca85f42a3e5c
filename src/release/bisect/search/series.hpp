// The runs of a noisy measurement on a scale where the noise is the same everywhere, and estimates from them that
// assume nothing about where the steps are and that outliers do not sway.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "release/bisect/search/measurements.hpp"

namespace anyccl::release::bisect::noisy {

struct Estimate {
  double value = 0;
  double error = 0;  // The standard error. It is infinite if there are no samples, or if they do not agree.
  size_t samples = 0;
};

// Two neighbouring groups of positions.
struct Division {
  Estimate near;
  Estimate far;
};

inline Estimate operator-(const Estimate& one, const Estimate& other) {
  return {one.value - other.value, std::hypot(one.error, other.error), std::min(one.samples, other.samples)};
}

// The differences between runs of two positions that were made close together, so that the machine was the same.
struct Pairs {
  std::vector<double> differences;  // The newer position's value minus the older's.
  bool ends_just_now = false;       // The latest pair is among the very last runs.
};

class Series {
 public:
  // The values were rounded to `resolution`, which may be 0.
  Series(Measurements scaled, double resolution);

  const Measurements& measured() const { return measured_; }
  // The standard deviation of one run, judged only by runs that repeat a position.
  double noise() const { return noise_; }

  // Takes the runs from the one with the index `first_run` on.
  Estimate level_at(size_t position, size_t first_run = 0) const;
  // Divides the positions from `near` to `far` into the two groups whose levels differ most clearly.
  Division clearest_division(size_t near, size_t far) const;
  Pairs pairs(size_t older, size_t newer) const;
  Estimate paired_difference(size_t older, size_t newer) const;

 private:
  Measurements measured_;
  double noise_;
};

}  // namespace anyccl::release::bisect::noisy
