// The search for a step in a measurement.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "release/bisect/search/measurements.hpp"
#include "release/bisect/search/step_filter.hpp"

namespace anyccl::release::bisect {
namespace noisy {
namespace {

// The ends get so many runs between them before any other build is fetched.
constexpr size_t kOpeningRuns = 4;
// Runs of the culprit and its predecessor are compared only if they are at most so far apart in time.
constexpr size_t kReachOfPair = 2;
// By how many standard errors those pairs must show the step.
constexpr double kClearContrast = 2.2;
// Less than that, as one pair may hold an outlier.
constexpr double kMostOfOnePair = 2;
// The values reported for either side are medians of the runs nearest to the culprit, at least so many.
constexpr size_t kRunsReported = 5;

// How values are put to the filter.
struct Reading {
  size_t oldest = 0;
  size_t newest = 0;
  bool logarithmic = true;  // Noise, drift and outliers usually multiply.
  double magnitude = 0;
  double resolution = 0;

  double operator()(double value) const {
    return logarithmic ? std::log(value) - std::log(magnitude) : value / magnitude;
  }

  // Another reading means filtering all runs again, which small differences are not worth.
  bool serves_for(const Reading& other) const {
    return oldest == other.oldest && newest == other.newest && logarithmic == other.logarithmic &&
           other.magnitude < 1e6 * magnitude && resolution <= 1.5 * other.resolution &&
           other.resolution <= 1.5 * resolution;
  }
};

class MetricSearch : public Search {
 public:
  explicit MetricSearch(double confidence) : confidence_(confidence) {}

  void observe(size_t position, double value) override {
    if (!std::isfinite(value)) return;
    measured_.add({position, value});
    sorted_values_.insert(std::ranges::upper_bound(sorted_values_, value), value);
    const std::optional<Reading> reading = best_reading();
    if (!reading) {
      filter_.reset();
    } else if (filter_ && reading_.serves_for(*reading)) {
      filter_->observe(position, reading_(value));
    } else {
      reading_ = *reading;
      filter_.emplace(reading_.oldest, reading_.newest, reading_.resolution);
      for (const Measurement& run : measured_.runs) filter_->observe(run.position, reading_(run.value));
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

  // Nothing until two positions have results, and two results differ.
  std::optional<Reading> best_reading() const {
    if (measured_.by_position.size() < 2 || sorted_values_.front() == sorted_values_.back()) return std::nullopt;
    Reading reading = {measured_.by_position.begin()->first, measured_.by_position.rbegin()->first,
                       sorted_values_.front() > 0, std::max(-sorted_values_.front(), sorted_values_.back())};
    // Ties show rounding. Taken at face value, they would prove that there is no noise.
    constexpr double kTie = 1e-12;
    bool has_ties = false;
    double smallest_gap = HUGE_VAL;
    for (size_t i = 1; i < sorted_values_.size(); ++i) {
      const double lower = sorted_values_[i - 1];
      const double gap = (sorted_values_[i] - lower) / (reading.logarithmic ? lower : reading.magnitude);
      has_ties |= gap < kTie;
      if (gap >= kTie) smallest_gap = std::min(smallest_gap, gap);
    }
    if (smallest_gap == HUGE_VAL) return std::nullopt;
    if (has_ties) reading.resolution = reading.logarithmic ? std::log1p(smallest_gap) : smallest_gap;
    return reading;
  }

  Advice advise_on_differing_values(std::span<const Availability> commits) const {
    if (const std::optional<Advice> exact = advise_on_exact_values(measured_, commits, confidence_)) return *exact;
    const Posterior odds = filter_->posterior();
    const auto [belief, is_final] = conclude(odds, commits, confidence_);
    if (measured_.runs.size() < kOpeningRuns) return {next_end(measured_, commits), belief};
    if (!is_final) return {most_informative(odds, commits), belief};
    return {belief.kind == Belief::Kind::change ? confirming_run(belief, commits) : std::nullopt, belief};
  }

  // The filter trusts that there is one step, and that the machine has not shifted unseen. So a commit is blamed only
  // once it differs from its predecessor in runs made close together, the latest of them just now.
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
      const double difference = reading_(run.value) - reading_(measured_.runs[*unpaired].value);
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
  Reading reading_;
  std::optional<StepFilter> filter_;
};

}  // namespace
}  // namespace noisy

std::unique_ptr<Search> metric_search(double confidence) { return std::make_unique<noisy::MetricSearch>(confidence); }

}  // namespace anyccl::release::bisect
