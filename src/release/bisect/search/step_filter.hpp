// Computes the posterior for a measurement that steps at the culprit, on a machine whose speed may drift.
#pragma once

#include "release/bisect/search/kalman_filter.hpp"
#include "release/bisect/search/posterior.hpp"

namespace anyccl::release::bisect::noisy {

struct StepEstimate {
  double step = 0;
  double noise = 0;  // The standard deviation of one run, including the drift from one run to the next.
};

// Compares the explanations of the runs.
struct ShapeOdds {
  double gradual_to_step = 0;  // The Bayes factor of an even change from end to end, against one step.
  double change_to_none = 0;   // The posterior odds of either of those, against no change.
};

// A bank of Kalman filters, also known as a Gaussian-sum filter.
//
// The possible culprits are divided into intervals at the tested positions, and one more interval stands for no change.
// Each interval has filters for several sizes of step and rates of drift. A filter's weight is its prior times the
// likelihood of the runs so far, so the summed weights of the intervals give the posterior. A last set of filters
// assumes that every commit adds an equal part of the change. It is a rival to the step, and not in the posterior.
//
// A run inside an interval first splits it in two. Then every filter is updated with the value. If the value surprises
// a filter, that filter also branches into copies that explain it as an outlier or as a shift of the machine's level.
// Finally, similar filters are merged and unlikely ones are dropped, so a run takes the same time however many came
// before it.
class StepFilter {
 public:
  // All runs must be at positions from `oldest` to `newest`. The values were rounded to `resolution`, which may be 0
  // only if the first two differ.
  StepFilter(size_t oldest, size_t newest, double resolution);

  void observe(size_t position, double value);
  // Lets the machine drift during a run elsewhere.
  void skip_run();

  // These need at least two runs.
  Posterior posterior() const;
  ShapeOdds shape_odds() const;
  StepEstimate estimate(size_t culprit) const;

 private:
  struct Interval {
    size_t first = 0;
    size_t last = 0;                    // 0 in the interval that stands for no change.
    std::vector<KalmanFilter> filters;  // The likeliest first.

    double log_of_width() const { return std::log(static_cast<double>(last - first + 1)); }
    double log_probability() const;
  };

  void split_at(size_t position);
  void advance(Interval& interval, double part, double value) const;
  void prune();
  static void prune(Interval& interval, double greatest_log_weight);

  std::vector<Interval> intervals_;
  Interval gradual_;
  double rounding_variance_;
  size_t runs_ = 0;
};

}  // namespace anyccl::release::bisect::noisy
