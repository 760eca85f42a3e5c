#include "release/bisect/search/step_filter.hpp"

#include <algorithm>
#include <limits>

namespace anyccl::release::bisect::noisy {
namespace {

// One component of a prior: its probability, and a standard deviation in units of the noise.
struct ScalePrior {
  double prior = 0;
  double deviation = 0;

  double variance() const { return deviation * deviation; }
};

constexpr double kPriorOfNoStep = 0.25;
// The prior of the step's size. Each component is a normal density times the step squared, which is zero at zero and so
// keeps a change apart from no change. The smallest step looked for is about half the noise. Under 1% of the prior lies
// below that, and locating it takes more runs than a usual budget has.
constexpr std::array<ScalePrior, 5> kSteps = {{{0.4, 1.1}, {0.3, 3.5}, {0.2, 20}, {0.08, 400}, {0.02, 3e4}}};
constexpr std::array<DriftModel, 4> kDriftModels = {
    {{0.6, 0, 0, 0}, {0.22, 0.1, 0.06, 0.005}, {0.13, 0.4, 0.2, 0.02}, {0.05, 2, 1.5, 0.2}}};
constexpr std::array<ScalePrior, 3> kOutliers = {{{0.02, 5}, {0.03, 30}, {0.008, 500}}};
constexpr std::array<ScalePrior, 2> kShifts = {{{0.002, 6}, {0.001, 100}}};
// A run within this many standard deviations of a firm prediction is not considered as an outlier or a shift.
constexpr double kOrdinaryError = 2;
constexpr double kErrorsThatShowTheNoise = 5;

// A filter is dropped if its log weight is this far below the greatest. Every interval keeps a few, because it may
// still become likely.
constexpr double kLogWeightKept = 11;
constexpr size_t kFewestFilters = 10;
constexpr size_t kMostFilters = 160;

bool is_ordinary(const KalmanFilter& filter, double part, double value) {
  const double doubt = filter.variance_of_mean(part);
  const double error = value - filter.mean(part);
  return filter.errors >= kErrorsThatShowTheNoise && doubt < kOutliers[0].variance() &&
         error * error < kOrdinaryError * kOrdinaryError * (1 + doubt) * filter.noise_variance();
}

// Returns whether two filters will make nearly the same predictions from now on, so that they can be merged.
bool are_alike(const KalmanFilter& one, const KalmanFilter& other) {
  if (one.drift_model != other.drift_model || one.prior_step_variance != other.prior_step_variance) return false;
  const double noise = one.noise_variance();
  const auto close = [&](double difference, double variance, double other_variance) {
    return difference * difference <= 0.25 * variance * noise && variance <= 2 * other_variance &&
           other_variance <= 2 * variance;
  };
  return std::abs(one.squares - other.squares) <= one.squares / std::sqrt(one.errors) &&
         close(one.level - other.level, one.level_level, other.level_level) &&
         close(one.step - other.step, one.step_step, other.step_step);
}

// A Kalman filter needs a normal prior for the step. Multiplying its weight by this factor turns that into the prior of
// kSteps.
double step_prior_factor(const KalmanFilter& filter) {
  if (filter.prior_step_variance == 0) return 1;
  return (filter.step * filter.step / filter.noise_variance() + filter.step_step) / filter.prior_step_variance;
}

using BinEdges = std::array<double, kMostOutcomes - 1>;

BinEdges bins_around(const KalmanFilter& filter) {
  BinEdges edges = {filter.level + filter.step / 2};
  size_t count = 1;
  for (const double part : {0.0, 1.0}) {
    const double deviation = std::sqrt((1 + filter.variance_of_mean(part)) * filter.noise_variance());
    for (const double distance : {-2.0, -0.9, 0.0, 0.9, 2.0}) edges[count++] = filter.mean(part) + distance * deviation;
  }
  std::ranges::sort(edges);
  return edges;
}

// Adds a prediction to the bins, as Student's t with 4 degrees of freedom. That allows for outliers and is cheap to
// compute.
void add_to_forecast(Forecast& forecast, const BinEdges& edges, double weight, double mean, double variance) {
  double below = 0;
  for (size_t i = 0; i < edges.size(); ++i) {
    const double distance = edges[i] - mean;
    const double sine = distance / std::sqrt(distance * distance + 4 * variance);
    const double cumulative = 0.5 + sine * (3 - sine * sine) / 4;
    forecast[i] += weight * (cumulative - below);
    below = cumulative;
  }
  forecast.back() += weight * (1 - below);
}

// A step up and a step down are separate hypotheses. Mixed, they would predict the same on both sides, and no run would
// seem worth making.
void add_to_forecasts(std::array<Hypothesis, 2>& by_direction, const BinEdges& edges, const KalmanFilter& filter,
                      double weight) {
  const double noise = filter.noise_variance();
  const auto add = [&](double part, double level, double step, double old_doubt, double new_doubt) {
    Hypothesis& hypothesis = by_direction[step > 0 ? 1 : 0];
    hypothesis.probability += part;
    add_to_forecast(hypothesis.old_side, edges, part, level, (1 + old_doubt) * noise);
    add_to_forecast(hypothesis.new_side, edges, part, level + step, (1 + new_doubt) * noise);
  };
  const double step_variance = filter.step_step * noise;
  if (filter.step * filter.step >= 3 * step_variance) {
    add(weight, filter.level, filter.step, filter.variance_of_mean(0), filter.variance_of_mean(1));
    return;
  }
  // The step's direction is uncertain, so integrate over the step with three-point Gauss-Hermite quadrature.
  const double level_per_step = filter.level_step / filter.step_step;
  const double doubt = filter.level_level - level_per_step * filter.level_step;
  for (const double node : {-1.0, 0.0, 1.0}) {
    const double offset = node * std::sqrt(3 * step_variance);
    const double step = filter.step + offset;
    const double share = (node == 0 ? 4.0 : 1.0) / 6 * step * step / (filter.step * filter.step + step_variance);
    add(weight * share, filter.level + level_per_step * offset, step, doubt, doubt);
  }
}

}  // namespace

StepFilter::StepFilter(size_t oldest, size_t newest, double resolution)
    : intervals_{{0, 0, {}}, {oldest + 1, newest, {}}}, rounding_variance_(resolution * resolution / 12) {
  for (const DriftModel& drift_model : kDriftModels) {
    intervals_[0].filters.push_back(
        {.drift_model = &drift_model, .log_factor = std::log(drift_model.prior * kPriorOfNoStep)});
    for (const ScalePrior& step : kSteps) {
      // If the level drifts, the drift is part of the noise from which a step has to stand out.
      const double variance = step.variance() * (1 + drift_model.level_per_run * drift_model.level_per_run);
      const double prior = drift_model.prior * (1 - kPriorOfNoStep) * step.prior / static_cast<double>(newest - oldest);
      intervals_[1].filters.push_back(
          {.drift_model = &drift_model, .prior_step_variance = variance, .log_factor = std::log(prior)});
    }
  }
  gradual_ = intervals_[1];
}

void StepFilter::observe(size_t position, double value) {
  split_at(position);
  for (Interval& interval : intervals_) advance(interval, position >= interval.last ? 1 : 0, value);
  advance(gradual_,
          static_cast<double>(position + 1 - gradual_.first) / static_cast<double>(gradual_.last + 1 - gradual_.first),
          value);
  if (runs_++ > 0) prune();
}

void StepFilter::skip_run() {
  if (runs_ == 0) return;
  for (Interval& interval : intervals_) std::ranges::for_each(interval.filters, &KalmanFilter::move_to_next_run);
  std::ranges::for_each(gradual_.filters, &KalmanFilter::move_to_next_run);
}

// A filter's weight is that of a single culprit, so both halves of the interval inherit it unchanged.
void StepFilter::split_at(size_t position) {
  const auto interval = std::ranges::lower_bound(intervals_, position, {}, &Interval::last);
  if (position < interval->first || position == interval->last) return;
  Interval older = {std::exchange(interval->first, position + 1), position, interval->filters};
  intervals_.insert(interval, std::move(older));
}

void StepFilter::advance(Interval& interval, double part, double value) const {
  std::vector<KalmanFilter> children;
  children.reserve(2 * interval.filters.size());
  const auto branch = [&](KalmanFilter filter, double variance) {
    if (runs_ == 0) {
      filter.begin(part, value, variance);
    } else {
      filter.update(part, value, variance, rounding_variance_);
    }
    filter.move_to_next_run();
    children.push_back(filter);
  };
  for (const KalmanFilter& parent : interval.filters) {
    branch(parent, 1);
    if (is_ordinary(parent, part, value)) continue;
    for (const ScalePrior& outlier : kOutliers) {
      KalmanFilter filter = parent;
      filter.log_factor += std::log(outlier.prior);
      branch(filter, outlier.variance());
    }
    if (runs_ == 0) continue;
    for (const ScalePrior& shift : kShifts) {
      KalmanFilter filter = parent;
      filter.log_factor += std::log(shift.prior);
      filter.level_level += shift.variance();
      branch(filter, 1);
    }
  }
  interval.filters = std::move(children);
}

void StepFilter::prune() {
  double greatest = -std::numeric_limits<double>::infinity();
  for (const Interval& interval : intervals_) {
    greatest = std::max(greatest, std::ranges::max(interval.filters, {}, &KalmanFilter::log_weight).log_weight);
  }
  for (Interval& interval : intervals_) prune(interval, greatest);
  prune(gradual_, greatest);
}

void StepFilter::prune(Interval& interval, double greatest_log_weight) {
  std::vector<std::pair<double, size_t>> order;
  order.reserve(interval.filters.size());
  for (size_t i = 0; i < interval.filters.size(); ++i) order.emplace_back(-interval.filters[i].log_weight, i);
  std::ranges::sort(order);
  const double least = greatest_log_weight - kLogWeightKept - interval.log_of_width();
  std::vector<KalmanFilter> kept;
  kept.reserve(std::min(order.size(), kMostFilters));
  for (const auto& [rank, index] : order) {
    const KalmanFilter& filter = interval.filters[index];
    if (kept.size() >= (filter.log_weight < least ? kFewestFilters : kMostFilters)) break;
    const auto twin = std::ranges::find_if(kept, [&](const KalmanFilter& each) { return are_alike(each, filter); });
    if (twin == kept.end()) {
      kept.push_back(filter);
      continue;
    }
    const double gain = std::log1p(std::exp(filter.log_weight - twin->log_weight));
    twin->log_factor += gain;
    twin->log_weight += gain;
  }
  interval.filters = std::move(kept);
}

Posterior StepFilter::posterior() const {
  const auto log_weight_of = [&](const Interval& interval) {
    return interval.filters.front().log_weight + interval.log_of_width();
  };
  const Interval& leader = *std::ranges::max_element(intervals_.begin() + 1, intervals_.end(), {}, log_weight_of);
  const BinEdges edges = bins_around(leader.filters.front());
  const double greatest = std::max(log_weight_of(leader), log_weight_of(intervals_.front()));

  Posterior result = {{}, kMostOutcomes};
  result.hypotheses.reserve(2 * intervals_.size());
  double total = 0;
  for (const Interval& interval : intervals_) {
    std::array<Hypothesis, 2> by_direction;
    by_direction.fill(
        {interval.last == 0 ? Belief::Kind::no_change : Belief::Kind::change, interval.first, interval.last});
    // Filters with little weight count towards the probability, but are not worth the cost of a forecast.
    constexpr double kLeastForecast = 0.01;
    double sum = 0;
    for (const KalmanFilter& filter : interval.filters) {
      const double weight =
          std::exp(filter.log_weight - interval.filters.front().log_weight) * step_prior_factor(filter);
      if (weight > kLeastForecast * sum) add_to_forecasts(by_direction, edges, filter, weight);
      sum += weight;
    }
    const double probability = sum * std::exp(log_weight_of(interval) - greatest);
    const double forecast_sum = by_direction[0].probability + by_direction[1].probability;
    total += probability;
    for (Hypothesis& each : by_direction) {
      if (each.probability == 0) continue;
      for (double& chance : each.old_side) chance /= each.probability;
      for (double& chance : each.new_side) chance /= each.probability;
      each.probability *= probability / forecast_sum;
      result.hypotheses.push_back(each);
    }
  }
  for (Hypothesis& each : result.hypotheses) each.probability /= total;
  return result;
}

double StepFilter::Interval::log_probability() const {
  const double first_weight = filters.front().log_weight;
  double sum = 0;
  for (const KalmanFilter& filter : filters)
    sum += std::exp(filter.log_weight - first_weight) * step_prior_factor(filter);
  return first_weight + std::log(sum) + log_of_width();
}

ShapeOdds StepFilter::shape_odds() const {
  const double gradual = gradual_.log_probability();
  const double none = intervals_.front().log_probability();
  double step_to_gradual = 0;
  double change_to_none = std::exp(gradual - none);
  for (size_t i = 1; i < intervals_.size(); ++i) {
    const double step = intervals_[i].log_probability();
    step_to_gradual += std::exp(step - gradual);
    change_to_none += std::exp(step - none);
  }
  return {1 / step_to_gradual, change_to_none};
}

StepEstimate StepFilter::estimate(size_t culprit) const {
  const KalmanFilter& filter = std::ranges::lower_bound(intervals_, culprit, {}, &Interval::last)->filters.front();
  const double drift = filter.drift_model->level_per_run;
  return {filter.step, std::sqrt(filter.noise_variance() * (1 + drift * drift / 2))};
}

}  // namespace anyccl::release::bisect::noisy
