// The search for the steps in a measurement, such as a benchmark's time.
//
// It first runs the two ends in turn. While the values show no noise, it bisects plainly (exact_metric.cpp). Otherwise
// it works through a queue of segments, which begins with the whole range. The search of a segment (segment.cpp) may
// give a step, and smaller segments in which something is still unexplained. When the queue is empty, or no
// step has turned up for a long time, explain() compares the steps with the difference between the ends.
#include <algorithm>
#include <cmath>
#include <deque>

#include "release/bisect/search/segment.hpp"

namespace anyccl::release::bisect {
namespace noisy {
namespace {

// The two ends get this many runs in all before any other build is fetched.
constexpr size_t kOpeningRuns = 4;
// Where there are several steps, the ends count as different only if they are this many standard errors apart.
constexpr double kClearDifference = 2.5;
// The search ends if no step turns up within this multiple of the patience for the whole difference. That difference
// counts as at most kMostDeviations, because the steps that are left may be much smaller.
constexpr double kPatience = 2.5;
constexpr double kMostDeviations = 6;

// Scales the measured values for the filter, and takes their logarithms if they are all positive.
struct ValueTransform {
  Segment whole;
  bool logarithmic = true;  // Noise, drift and outliers usually multiply.
  double magnitude = 0;
  double resolution = 0;

  double operator()(double value) const {
    return logarithmic ? std::log(value) - std::log(magnitude) : value / magnitude;
  }

  // Returns whether this transform is close enough to `other`. Changing it means filtering all runs again, which a
  // small difference is not worth.
  bool serves_for(const ValueTransform& other) const {
    return whole == other.whole && logarithmic == other.logarithmic && other.magnitude < 1e6 * magnitude &&
           resolution <= 1.5 * other.resolution && other.resolution <= 1.5 * resolution;
  }
};

class MetricSearch : public SearchStrategy {
 public:
  explicit MetricSearch(double confidence) : confidence_(confidence) {}

  void observe(const Observation& run) override {
    if (std::isfinite(run.value)) pending_.push_back({run.position, run.value});
  }

  // Any run may end a segment. Deciding after each one lets a replay of the runs reach the same segments.
  Advice advise(std::span<const Availability> commits) override {
    for (size_t i = 0; i < pending_.size(); ++i) {
      if (i > 0) decide(commits);
      take(pending_[i]);
    }
    pending_.clear();
    Advice advice = decide(commits);
    if (measured_.by_position.size() < 2) return advice;
    Belief& belief = advice.belief;
    belief.at_old_end = median_of(measured_.by_position.begin()->second);
    belief.at_new_end = median_of(measured_.by_position.rbegin()->second);
    if (!belief.before) std::tie(belief.before, belief.after) = std::pair(belief.at_old_end, belief.at_new_end);
    return advice;
  }

  // A download would disturb the measurement.
  std::vector<size_t> worth_fetching(std::span<const Availability>, size_t) const override { return {}; }

 private:
  void take(Measurement run) {
    measured_.add(run);
    sorted_values_.insert(std::ranges::upper_bound(sorted_values_, run.value), run.value);
    const std::optional<ValueTransform> transform = best_transform();
    if (!transform) return search_.reset();
    if (search_ && transform_.serves_for(*transform)) {
      scaled_.add({run.position, transform_(run.value)});
      return search_->observe(scaled_.runs.back());
    }
    if (!search_ || transform->whole != transform_.whole) {
      search_.emplace(transform->whole, transform->whole, confidence_);
      queue_.clear();
      steps_.clear();
    }
    transform_ = *transform;
    scaled_ = {};
    for (const Measurement& each : measured_.runs) scaled_.add({each.position, transform_(each.value)});
    search_->refilter(scaled_, transform_.resolution);
  }

  // Returns nothing until two positions have results and two results differ.
  std::optional<ValueTransform> best_transform() const {
    if (measured_.by_position.size() < 2 || sorted_values_.front() == sorted_values_.back()) return std::nullopt;
    ValueTransform transform = {{measured_.by_position.begin()->first, measured_.by_position.rbegin()->first},
                                sorted_values_.front() > 0,
                                std::max(-sorted_values_.front(), sorted_values_.back())};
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

  Advice decide(std::span<const Availability> commits) {
    std::vector<size_t> tested;
    tested.reserve(measured_.by_position.size());
    for (const auto& [position, values] : measured_.by_position) tested.push_back(position);
    if (const std::optional<Advice> opening = opening_advice(tested, commits)) return *opening;
    if (!search_) return advise_on_equal_values(measured_, commits, confidence_);
    if (const std::optional<Advice> exact = advise_on_exact_values(measured_, commits, confidence_)) return *exact;
    return advise_on_noisy_values(commits);
  }

  Advice advise_on_noisy_values(std::span<const Availability> commits) {
    const Series series(scaled_, transform_.resolution);
    while (true) {
      const SegmentAdvice advice = search_->advise(series, commits);
      if (search_->is_whole()) {
        belief_of_whole_ = advice.belief;
        if (measured_.runs.size() < kOpeningRuns) return {next_end(measured_, commits), advice.belief};
        if (advice.next || (!advice.step && advice.parts.empty())) return {advice.next, advice.belief};
      }
      if (advice.next && is_out_of_patience(series)) return {std::nullopt, conclusion(series, steps_)};
      if (advice.next) {
        return {advice.next,
                {.first = transform_.whole.older + 1,
                 .last = transform_.whole.newer,
                 .steps = conclusion(series, steps_).steps}};
      }
      std::vector<Step> steps = steps_;
      if (advice.step) steps.push_back(*advice.step);
      // The last segment stays open, since more runs or builds may still come.
      if ((queue_.empty() && advice.parts.empty()) || steps.size() >= kMostSteps)
        return {std::nullopt, conclusion(series, steps)};
      if (advice.step || search_->is_whole()) runs_at_last_finding_ = measured_.runs.size();
      steps_ = steps;
      queue_.insert(queue_.end(), advice.parts.begin(), advice.parts.end());
      search_.emplace(queue_.front(), transform_.whole, confidence_);
      queue_.pop_front();
      search_->refilter(scaled_, transform_.resolution);
    }
  }

  // Every part of a steep drift looks like a step that is hard to locate, so the queue alone would hardly ever run out.
  bool is_out_of_patience(const Series& series) const {
    const Estimate total = series.level_at(transform_.whole.newer) - series.level_at(transform_.whole.older);
    const double deviations = std::min(std::abs(total.value) / series.noise(), kMostDeviations);
    return static_cast<double>(measured_.runs.size() - runs_at_last_finding_) >
           kPatience * patience_for(transform_.whole, deviations);
  }

  Belief conclusion(const Series& series, const std::vector<Step>& steps) const {
    const Estimate older = series.level_at(transform_.whole.older);
    const Estimate newer = series.level_at(transform_.whole.newer);
    const double difference = std::abs(newer.value - older.value);
    const bool are_apart = difference > kClearDifference * std::hypot(older.error, newer.error);
    const bool ends_differ =
        steps.empty() ? belief_of_whole_.kind == Belief::Kind::change || are_apart : steps.size() == 1 || are_apart;
    if (steps.empty() && !ends_differ) return belief_of_whole_;
    const double unit = transform_.logarithmic ? 1 : transform_.magnitude;
    Belief belief = explain({steps, ends_differ, series.noise() * unit, transform_.logarithmic}, measured_);
    // A step that has left no remainder explains the ends, whatever the machine has done to their values since.
    if (search_->is_whole() && belief.kind != Belief::Kind::change)
      belief = {
          .first = steps[0].first, .last = steps[0].last, .confidence = steps[0].confidence, .steps = belief.steps};
    return belief;
  }

  double confidence_;
  std::vector<Measurement> pending_;
  Measurements measured_;
  std::vector<double> sorted_values_;
  ValueTransform transform_;
  Measurements scaled_;
  std::optional<SegmentSearch> search_;
  std::deque<Segment> queue_;
  std::vector<Step> steps_;
  size_t runs_at_last_finding_ = 0;  // When the last step was found, or else when the range was divided.
  Belief belief_of_whole_;
};

}  // namespace
}  // namespace noisy

std::unique_ptr<SearchStrategy> metric_search(double confidence) {
  return std::make_unique<noisy::MetricSearch>(confidence);
}

}  // namespace anyccl::release::bisect
