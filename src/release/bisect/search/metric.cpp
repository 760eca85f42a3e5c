// The search for a step in a measurement, such as a benchmark's time.
//
// It first runs the two ends in turn. While the values show no noise, it bisects plainly (exact_metric.cpp). Otherwise
// StepFilter keeps a posterior over the culprit, and most_informative() chooses each run. Once the posterior is certain
// enough, the culprit and its predecessor are run in turn until those pairs alone confirm the step.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "release/bisect/search/measurements.hpp"
#include "release/bisect/search/step_filter.hpp"

namespace anyccl::release::bisect {
namespace noisy {
namespace {

// The two ends get this many runs in all before any other build is fetched.
constexpr size_t kOpeningRuns = 4;
// A run of the culprit and one of its predecessor form a pair only if they are at most this many runs apart.
constexpr size_t kReachOfPair = 2;
// The pairs together must show the step by this many standard errors.
constexpr double kClearContrast = 2.2;
// One pair counts for at most this many standard errors, which is not enough alone, because it may hold an outlier.
constexpr double kMostOfOnePair = 2;
// The value reported for each side is the median of at least this many runs, those nearest to the culprit.
constexpr size_t kRunsReported = 5;

// Scales the measured values for the filter, and takes their logarithms if they are all positive.
struct ValueTransform {
  size_t oldest = 0;
  size_t newest = 0;
  bool logarithmic = true;  // Noise, drift and outliers usually multiply.
  double magnitude = 0;
  double resolution = 0;

  double operator()(double value) const {
    return logarithmic ? std::log(value) - std::log(magnitude) : value / magnitude;
  }

  // Returns whether this transform is close enough to `other`. Changing it means filtering all runs again, which a
  // small difference is not worth.
  bool serves_for(const ValueTransform& other) const {
    return oldest == other.oldest && newest == other.newest && logarithmic == other.logarithmic &&
           other.magnitude < 1e6 * magnitude && resolution <= 1.5 * other.resolution &&
           other.resolution <= 1.5 * resolution;
  }
};

class MetricSearch : public SearchStrategy {
 public:
  explicit MetricSearch(double confidence) : confidence_(confidence) {}

  void observe(size_t position, double value) override {
    if (!std::isfinite(value)) return;
    measured_.add({position, value});
    sorted_values_.insert(std::ranges::upper_bound(sorted_values_, value), value);
    const std::optional<ValueTransform> transform = best_transform();
    if (!transform) {
      filter_.reset();
    } else if (filter_ && transform_.serves_for(*transform)) {
      filter_->observe(position, transform_(value));
    } else {
      transform_ = *transform;
      filter_.emplace(transform_.oldest, transform_.newest, transform_.resolution);
      for (const Measurement& run : measured_.runs) filter_->observe(run.position, transform_(run.value));
    }
  }

  Advice advise(std::span<const Availability> commits) const override {
    std::vector<size_t> tested;
    tested.reserve(measured_.by_position.size());
    for (const auto& [position, values] : measured_.by_position) tested.push_back(position);
    if (const std::optional<Advice> opening = opening_advice(tested, commits)) return *opening;
    Advice advice =
        filter_ ? advise_on_differing_values(commits) : advise_on_equal_values(measured_, commits, confidence_);
    Belief& belief = advice.belief;
    const bool located = belief.kind == Belief::Kind::change;
    const auto older =
        located ? measured_.by_position.lower_bound(belief.first) : std::next(measured_.by_position.begin());
    const auto newer =
        located ? measured_.by_position.lower_bound(belief.last) : std::prev(measured_.by_position.end());
    belief.before = median_of_nearest(std::make_reverse_iterator(older), measured_.by_position.rend());
    belief.after = median_of_nearest(newer, measured_.by_position.end());
    return advice;
  }

  // A download would disturb the measurement.
  std::vector<size_t> worth_fetching(std::span<const Availability>, size_t) const override { return {}; }

 private:
  template <class Iterator>
  static double median_of_nearest(Iterator each, const Iterator& end) {
    std::vector<double> values;
    for (; each != end && values.size() < kRunsReported; ++each) {
      values.insert(values.end(), each->second.begin(), each->second.end());
    }
    std::ranges::sort(values);
    return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
  }

  // Returns nothing until two positions have results and two results differ.
  std::optional<ValueTransform> best_transform() const {
    if (measured_.by_position.size() < 2 || sorted_values_.front() == sorted_values_.back()) return std::nullopt;
    ValueTransform transform = {measured_.by_position.begin()->first, measured_.by_position.rbegin()->first,
                                sorted_values_.front() > 0, std::max(-sorted_values_.front(), sorted_values_.back())};
    // Equal values show that the metric is rounded, and the smallest gap estimates by how much. Otherwise the filter
    // would take them as proof that there is no noise.
    constexpr double kTie = 1e-12;
    bool has_ties = false;
    double smallest_gap = HUGE_VAL;
    for (size_t i = 1; i < sorted_values_.size(); ++i) {
      const double lower = sorted_values_[i - 1];
      const double gap = (sorted_values_[i] - lower) / (transform.logarithmic ? lower : transform.magnitude);
      has_ties |= gap < kTie;
      if (gap >= kTie) smallest_gap = std::min(smallest_gap, gap);
    }
    if (smallest_gap == HUGE_VAL) return std::nullopt;
    if (has_ties) transform.resolution = transform.logarithmic ? std::log1p(smallest_gap) : smallest_gap;
    return transform;
  }

  Advice advise_on_differing_values(std::span<const Availability> commits) const {
    if (const std::optional<Advice> exact = advise_on_exact_values(measured_, commits, confidence_)) return *exact;
    const Posterior odds = filter_->posterior();
    const auto [belief, is_final] = conclude(odds, commits, confidence_);
    if (measured_.runs.size() < kOpeningRuns) return {next_end(measured_, commits), belief};
    if (!is_final) return {most_informative(odds, commits), belief};
    return {belief.kind == Belief::Kind::change ? confirming_run(belief, commits) : std::nullopt, belief};
  }

  // Returns the next run that is needed to confirm the culprit, or nothing once it is confirmed. The filter assumes
  // that there is one step and that it has noticed every shift of the machine. So a commit is blamed only once it
  // differs from its predecessor in pairs of runs made close together, the latest of them just now.
  std::optional<size_t> confirming_run(const Belief& belief, std::span<const Availability> commits) const {
    const size_t older = belief.first - 1;
    const size_t newer = belief.last;
    if (!can_be_tested(commits[older]) || !can_be_tested(commits[newer])) return std::nullopt;
    const auto [step, noise] = filter_->estimate(newer);
    const double error_of_pair = std::sqrt(2.0) * noise;

    double contrast = 0;
    double pairs = 0;
    bool confirmed_just_now = false;
    std::optional<size_t> unpaired;
    for (size_t i = measured_.runs.size(); i-- > 0;) {
      const Measurement& run = measured_.runs[i];
      if (run.position != older && run.position != newer) continue;
      if (!unpaired || *unpaired - i > kReachOfPair || measured_.runs[*unpaired].position == run.position) {
        unpaired = i;
        continue;
      }
      const double difference = transform_(run.value) - transform_(measured_.runs[*unpaired].value);
      const double along_step = (run.position == newer) == (step > 0) ? difference : -difference;
      contrast += std::clamp(along_step, -kMostOfOnePair * error_of_pair, kMostOfOnePair * error_of_pair);
      confirmed_just_now |= i + kReachOfPair + 1 >= measured_.runs.size();
      ++pairs;
      unpaired.reset();
    }
    if (confirmed_just_now && contrast >= kClearContrast * error_of_pair * std::sqrt(pairs)) return std::nullopt;
    return measured_.in_turn(older, newer);
  }

  double confidence_;
  Measurements measured_;
  std::vector<double> sorted_values_;
  ValueTransform transform_;
  std::optional<StepFilter> filter_;
};

}  // namespace
}  // namespace noisy

std::unique_ptr<SearchStrategy> metric_search(double confidence) {
  return std::make_unique<noisy::MetricSearch>(confidence);
}

}  // namespace anyccl::release::bisect
